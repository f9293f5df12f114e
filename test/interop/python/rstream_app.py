"""Scenarios for rstream, RabbitMQ's Python stream client. Each prints PASS or FAIL, and its name."""

import asyncio
import os
from urllib.parse import urlparse

import rstream

URL = urlparse(os.environ["STREAM_URL"])
SERVER = {"host": URL.hostname, "port": URL.port, "username": "guest", "password": "guest"}
PATIENCE_SECONDS = 30


def message(text, **more):
    return rstream.AMQPMessage(body=text.encode(), **more)


async def read(consumer, count, **options):
    arrivals = asyncio.Queue()

    async def take(each, context):
        arrivals.put_nowait((context.offset, bytes(each.body).decode()))

    await consumer.subscribe(callback=take, decoder=rstream.amqp_decoder, **options)
    return [await arrivals.get() for _ in range(count)]


async def reads_batches_from_an_offset_and_stores_it(stream):
    async with (
        rstream.Producer(**SERVER, default_batch_publishing_delay=0.01) as producer,
        rstream.Consumer(**SERVER) as consumer,
    ):
        await producer.create_stream(stream, {"max-age": "1D"})
        await producer.send_wait(stream, message("a"))
        confirms = asyncio.Queue()
        batch = [message("b"), message("c")]
        await producer.send_sub_entry(stream, batch, rstream.CompressionType.Gzip, on_publish_confirm=confirms.put)
        assert (await confirms.get()).is_confirmed
        await producer.send_wait(stream, message("d"))
        start = rstream.ConsumerOffsetSpecification(rstream.OffsetType.OFFSET, 1)
        got = await read(consumer, 3, stream=stream, offset_specification=start)
        assert got == [(1, "b"), (2, "c"), (3, "d")], got
        await consumer.store_offset(stream, "reader", 2)
        assert await consumer.query_offset(stream, "reader") == 2


async def filters(stream):
    async def first_letter(each):
        return each.application_properties["letter"]

    async with rstream.Producer(**SERVER, filter_value_extractor=first_letter) as producer:
        await producer.create_stream(stream)
        for text in ["a1", "b1", "a2"]:
            await producer.send_wait(stream, message(text, application_properties={"letter": text[0]}))
    async with rstream.Consumer(**SERVER) as consumer:
        wanted = rstream.FilterConfiguration(values_to_filter=["a"], predicate=lambda _: True)
        got = await read(consumer, 2, stream=stream, filter_input=wanted)
        assert got == [(0, "a1"), (2, "a2")], got


async def spreads_over_a_super_stream(name):
    async def key_of(each):
        return bytes(each.body).decode()

    options = {"super_stream": name, "super_stream_creation_option": rstream.SuperStreamCreationOption(n_partitions=3)}
    texts = [str(number) for number in range(20)]
    async with rstream.SuperStreamProducer(**SERVER, **options, routing_extractor=key_of) as producer:
        for text in texts:
            await producer.send(message(text))
        async with rstream.SuperStreamConsumer(**SERVER, super_stream=name) as consumer:
            got = await read(consumer, len(texts))
    assert sorted(text for _, text in got) == sorted(texts), got


async def main():
    for scenario in [reads_batches_from_an_offset_and_stores_it, filters, spreads_over_a_super_stream]:
        try:
            await asyncio.wait_for(scenario(scenario.__name__), PATIENCE_SECONDS)
            print("PASS", scenario.__name__)
        except Exception as failure:
            print("FAIL", scenario.__name__, repr(failure))


asyncio.run(main())
