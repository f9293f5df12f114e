"""Everyday work on Pulsar's own Python client. Each scenario has a namespace that nobody has created."""

import os
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from queue import Queue

import pulsar
from pulsar import CompressionType, ConsumerType, InitialPosition, MessageId
from pulsar.schema import AvroSchema, Integer, Record, String

PATIENCE_SECONDS = 15
COMPRESSIONS = list(CompressionType.__members__.values())
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


class Scene:
    def __init__(self, name):
        logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        self.client = pulsar.Client(os.environ["PULSAR_URL"], operation_timeout_seconds=PATIENCE_SECONDS, logger=logger)
        self.topic = f"persistent://python/{name}/events"

    def producer(self, **options):
        return self.client.create_producer(self.topic, **options)

    def batching(self, **options):
        """Batches only where a scenario flushes, so that it knows what each batch holds."""
        return self.producer(batching_enabled=True, batching_max_publish_delay_ms=3_600_000, **options)

    def consumer(self, kind=ConsumerType.Exclusive, suffix="", **options):
        return self.client.subscribe(
            self.topic + suffix,
            "workers",
            kind,
            initial_position=InitialPosition.Earliest,
            negative_ack_redelivery_delay_ms=100,
            **options,
        )

    def backlog(self):
        """All that the subscription still holds. Its consumers must have closed."""
        consumer = self.consumer()
        self.producer().send(b"end")
        return [int(data) for data in iter(lambda: receive(consumer).data(), b"end")]


def send(producer, numbers):
    receipts = Queue()
    for number in numbers:
        producer.send_async(b"%d" % number, lambda *receipt: receipts.put(receipt), partition_key=f"key-{number % 5}")
    producer.flush()
    for _ in numbers:
        expect(pulsar.Result.Ok, receipts.get(timeout=PATIENCE_SECONDS)[0])


def receive(consumer):
    return consumer.receive(PATIENCE_SECONDS * 1000)


def take(consumer, count):
    messages = [receive(consumer) for _ in range(count)]
    for message in messages:
        consumer.acknowledge(message)
    return [int(message.data()) for message in messages]


def read_to_end(reader):
    numbers = []
    while reader.has_message_available():
        numbers.append(int(reader.read_next(PATIENCE_SECONDS * 1000).data()))
    return numbers


def by_key(numbers):
    """The sort is stable, so this keeps the order within each key."""
    return sorted(numbers, key=lambda number: number % 5)


def expect(expected, actual):
    assert (list(expected) if isinstance(expected, range) else expected) == actual, f"expected {expected}, got {actual}"


def expect_refusal(error_type, action):
    try:
        action()
    except error_type:
        return
    raise AssertionError(f"expected {error_type.__name__}")


@scenario
def exclusive_admits_one_consumer_and_acks_cumulatively(scene):
    consumer = scene.consumer()
    expect_refusal(pulsar.ConsumerBusy, scene.consumer)
    send(scene.producer(), range(10))
    consumer.acknowledge_cumulative([receive(consumer) for _ in range(10)][6])
    consumer.close()
    expect(range(7, 10), scene.backlog())


@scenario
def failover_hands_over_at_the_first_unacked_message(scene):
    primary = scene.consumer(ConsumerType.Failover, consumer_name="a")
    send(scene.producer(), range(10))
    expect(range(4), take(primary, 4))
    standby = scene.consumer(ConsumerType.Failover, consumer_name="b")
    primary.close()
    expect(range(4, 10), take(standby, 6))


@scenario
def shared_spreads_work_and_reassigns_what_a_leaver_held(scene):
    stayer, leaver = (scene.consumer(ConsumerType.Shared, receiver_queue_size=2) for _ in range(2))
    send(scene.producer(), range(20))
    receive(leaver)
    leaver.close()
    expect(range(20), sorted(take(stayer, 20)))


def split_mixed_batches(scene, **options):
    first = scene.consumer(ConsumerType.KeyShared, consumer_name="consumerName-0", **options)
    second = scene.consumer(ConsumerType.KeyShared, consumer_name="consumerName-1", **options)
    for compression in COMPRESSIONS:
        send(scene.batching(compression_type=compression), range(200))
        expect(by_key(n for n in range(200) if n % 5 >= 3), by_key(take(first, 80)))
        expect(by_key(n for n in range(200) if n % 5 < 3), by_key(take(second, 120)))
    first.close()
    second.close()
    expect([], scene.backlog())


@scenario
def key_shared_splits_mixed_batches_and_acks_clear_them(scene):
    split_mixed_batches(scene)


@scenario
def key_shared_splits_mixed_batches_and_batch_index_acks_clear_them(scene):
    split_mixed_batches(scene, batch_index_ack_enabled=True)


@scenario
def every_compression_works_batched_or_not(scene):
    consumer = scene.consumer()
    for compression in COMPRESSIONS:
        for create in (scene.producer, scene.batching):
            send(create(compression_type=compression), range(20))
            expect(range(20), take(consumer, 20))


@scenario
def batch_index_acks_leave_the_rest_of_a_batch(scene):
    send(scene.batching(), range(100))
    consumer = scene.consumer(ConsumerType.Shared, batch_index_ack_enabled=True)
    for number in range(100):
        message = receive(consumer)
        if number not in (1, 70):
            consumer.acknowledge(message)
    consumer.close()
    expect([1, 70], scene.backlog())


@scenario
def readers_start_at_either_end_or_at_an_id(scene):
    expect([], read_to_end(scene.client.create_reader(scene.topic, MessageId.earliest)))
    producer = scene.producer()
    ids = [producer.send(b"%d" % number) for number in range(5)]
    latest = scene.client.create_reader(scene.topic, MessageId.latest)
    expect([], read_to_end(latest))
    send(scene.batching(), range(5, 10))
    expect(range(5, 10), read_to_end(latest))
    expect(range(10), read_to_end(scene.client.create_reader(scene.topic, MessageId.earliest)))
    expect(range(3, 10), read_to_end(scene.client.create_reader(scene.topic, ids[2])))


@scenario
def a_consumer_seeks_by_id_and_by_time(scene):
    producer = scene.producer()
    ids = [producer.send(b"%d" % number) for number in range(5)]
    time.sleep(0.005)  # Publish times are in milliseconds.
    moment = int(time.time() * 1000)
    send(producer, range(5, 10))
    consumer = scene.consumer(start_message_id_inclusive=True)
    take(consumer, 10)
    consumer.seek(moment)
    expect(range(5, 10), take(consumer, 5))
    consumer.seek(ids[2])
    expect(range(2, 10), take(consumer, 8))


@scenario
def nacks_count_up_to_the_dead_letter_topic(scene):
    policy = pulsar.ConsumerDeadLetterPolicy(max_redeliver_count=2, dead_letter_topic=scene.topic + "-dead")
    consumer = scene.consumer(ConsumerType.Shared, dead_letter_policy=policy)
    send(scene.producer(), [7])
    for count in range(3):
        message = receive(consumer)
        expect(count, message.redelivery_count())
        consumer.negative_acknowledge(message)
    expect([7], take(scene.consumer(suffix="-dead"), 1))


@scenario
def a_delayed_message_is_overtaken(scene):
    consumer = scene.consumer(ConsumerType.Shared)
    producer = scene.producer()
    producer.send_async(b"1", None, deliver_after=timedelta(seconds=2))
    producer.send(b"0")
    expect([0, 1], take(consumer, 2))


@scenario
def chunking_carries_more_than_the_largest_message(scene):
    large = os.urandom(20 << 20)
    scene.producer(chunking_enabled=True).send(large)
    consumer = scene.consumer(ConsumerType.Shared)
    message = receive(consumer)
    assert message.data() == large, "it was damaged"
    consumer.acknowledge(message)
    consumer.close()
    expect([], scene.backlog())


def order_class(**fields):
    return type("Order", (Record,), fields)


@scenario
def a_schema_evolves_and_an_incompatible_one_is_refused(scene):
    old = order_class(id=Integer(required=True))
    new = order_class(id=Integer(required=True), note=String(default=None, required_default=True))
    clashing = order_class(id=String(required=True))
    scene.producer(schema=AvroSchema(old)).send(old(id=1))
    scene.producer(schema=AvroSchema(new)).send(new(id=2, note="gift"))
    consumer = scene.consumer(schema=AvroSchema(new))
    orders = [receive(consumer).value() for _ in range(2)]
    expect([(1, None), (2, "gift")], [(order.id, order.note) for order in orders])
    expect_refusal(pulsar.IncompatibleSchema, lambda: scene.producer(schema=AvroSchema(clashing)))


def run(function):
    scene = Scene(function.__name__)
    try:
        function(scene)
        return f"PASS {function.__name__}"
    except Exception:
        return f"FAIL {function.__name__} {traceback.format_exc()}".replace("\n", " ")
    finally:
        scene.client.close()


with ThreadPoolExecutor(4) as pool:
    for result in pool.map(run, SCENARIOS):
        print(result, flush=True)
