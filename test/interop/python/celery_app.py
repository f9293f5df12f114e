"""A Celery application. With arguments it is Celery's command; with none it starts a worker and calls it.

On classic queues the worker keeps a countdown itself. On quorum queues Celery leaves that to the
broker, through a ladder of topic exchanges and queues that expire into one another.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

from celery import Celery
from kombu import Exchange, Queue
from kombu.transport import native_delayed_delivery as ladder

PREFIX = os.environ["NAME_PREFIX"]
QUEUE_TYPE = os.environ["QUEUE_TYPE"]
PATIENCE_SECONDS = 30

TASKS = Queue(PREFIX, Exchange(PREFIX, "topic"), PREFIX, queue_arguments={"x-queue-type": QUEUE_TYPE})

app = Celery("interop", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_queues=[TASKS],
    task_default_queue=TASKS.name,
    task_acks_late=True,
    control_exchange=PREFIX,
    event_exchange=f"{PREFIX}.events",
)


@app.task
def divide(dividend, divisor):
    return dividend / divisor


@app.task(bind=True)
def note_arrival(task):
    return time.time(), task.request.delivery_info["routing_key"]


@app.task(bind=True)
def succeed_on_second_retry(task):
    if task.request.retries < 2:
        raise task.retry(countdown=1)
    return task.request.retries


def outcome(result):
    return result.get(timeout=PATIENCE_SECONDS, propagate=False)


def call_tasks():
    halves = [outcome(result) for result in [divide.delay(number, 2) for number in range(20)]]
    assert halves == [number / 2 for number in range(20)], halves
    assert isinstance(outcome(divide.delay(1, 0)), ZeroDivisionError)
    assert outcome((divide.s(100, 5) | divide.s(4)).delay()) == 5
    assert outcome(succeed_on_second_retry.delay()) == 2

    sent = time.time()
    countdowns = {seconds: note_arrival.apply_async(countdown=seconds) for seconds in [3, 1]}
    for seconds, result in countdowns.items():
        arrived, routing_key = outcome(result)
        assert arrived - sent >= seconds, f"a countdown of {seconds} s ran after {arrived - sent} s"
        came_down_the_ladder = routing_key == ladder.calculate_routing_key(seconds, PREFIX)
        assert came_down_the_ladder == (QUEUE_TYPE == "quorum"), routing_key

    replies = app.control.ping(timeout=PATIENCE_SECONDS, limit=1)
    assert replies == [{f"worker@{PREFIX}": {"ok": "pong"}}], replies


@contextmanager
def worker():
    command = [sys.executable, "-B", __file__, "worker", "--concurrency=2", f"--hostname=worker@{PREFIX}"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def delete_topology():
    queues = [TASKS.name, app.backend.binding.name]
    exchanges = [PREFIX, app.conf.event_exchange, f"{PREFIX}.pidbox", f"reply.{PREFIX}.pidbox"]
    if QUEUE_TYPE == "quorum":
        # Celery fixes these names, so two runs cannot share a broker at the same time.
        rungs = [ladder.level_name(level) for level in range(ladder.MAX_LEVEL + 1)]
        queues += rungs
        exchanges += [*rungs, ladder.CELERY_DELAYED_DELIVERY_EXCHANGE]
    with app.connection_for_write() as connection:
        for queue in queues:
            connection.default_channel.queue_delete(queue)
        for exchange in exchanges:
            connection.default_channel.exchange_delete(exchange)


if len(sys.argv) > 1:
    app.start(sys.argv[1:])
else:
    try:
        with worker():
            call_tasks()
    finally:
        delete_topology()
