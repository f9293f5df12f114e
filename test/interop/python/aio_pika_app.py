"""An image service on aio-pika's robust connection."""

import asyncio
import os

from aio_pika import ExchangeType, Message, connect_robust
from aio_pika.patterns import JsonRPC

PREFIX = os.environ["NAME_PREFIX"]
PATIENCE_SECONDS = 20


async def shares_work_among_workers(connection):
    channel = await connection.channel()
    uploads = await channel.declare_queue(f"{PREFIX}.uploads", exclusive=True)
    # Each is larger than a frame, and they are published concurrently on one channel.
    images = [bytes([number]) * 150_000 for number in range(30)]
    finished = asyncio.Queue()

    async def resize(message):
        async with message.process():
            finished.put_nowait((message.consumer_tag, message.body))

    await channel.set_qos(prefetch_count=2)
    workers = {await uploads.consume(resize) for _ in range(3)}
    await asyncio.gather(*(channel.default_exchange.publish(Message(image), uploads.name) for image in images))

    tags, bodies = zip(*[await finished.get() for _ in images])
    assert sorted(bodies) == images, "the images that arrived are not those that were sent"
    assert set(tags) == workers, tags


async def routes_by_headers(connection):
    channel = await connection.channel()
    exchange = await channel.declare_exchange(f"{PREFIX}.images", ExchangeType.HEADERS, auto_delete=True)
    icons = await channel.declare_queue(exclusive=True)
    await icons.bind(exchange, arguments={"x-match": "all", "format": "png", "width": 32})
    for kind, width in [("png", 1024), ("jpeg", 32), ("png", 32)]:
        await exchange.publish(Message(b"", headers={"format": kind, "width": width}), "", mandatory=False)

    icon = await icons.get(no_ack=True)
    assert icon.headers == {"format": "png", "width": 32}, icon.headers
    assert await icons.get(fail=False) is None


async def answers_concurrent_calls(connection):
    async def area(*, width, height):
        return width * height

    channel = await connection.channel()
    rpc = await JsonRPC.create(channel)
    method = f"{PREFIX}.area"
    await rpc.register(method, area, auto_delete=True)
    areas = await asyncio.gather(*(rpc.call(method, {"width": width, "height": 3}) for width in range(20)))
    assert areas == [width * 3 for width in range(20)], areas
    await rpc.close()


async def hands_over_to_a_standby(connection):
    channel = await connection.channel()
    edits = await channel.declare_queue(exclusive=True, arguments={"x-single-active-consumer": True})
    arrivals = asyncio.Queue()

    async def takers(count):
        for _ in range(count):
            await channel.default_exchange.publish(Message(b"crop"), edits.name)
        return {(await arrivals.get()).consumer_tag for _ in range(count)}

    active = await edits.consume(arrivals.put, no_ack=True)
    standby = await edits.consume(arrivals.put, no_ack=True)
    assert await takers(4) == {active}
    await edits.cancel(active)
    assert await takers(4) == {standby}


async def main():
    async with await connect_robust(os.environ["AMQP_URL"]) as connection:
        for scenario in [
            shares_work_among_workers,
            routes_by_headers,
            answers_concurrent_calls,
            hands_over_to_a_standby,
        ]:
            await asyncio.wait_for(scenario(connection), PATIENCE_SECONDS)


asyncio.run(main())
