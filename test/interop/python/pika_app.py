"""A print shop on pika's blocking connection."""

import os
from contextlib import contextmanager

import pika
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

PREFIX = os.environ["NAME_PREFIX"]
PATIENCE_SECONDS = 20


def declare(channel, name, arguments):
    return channel.queue_declare(f"{PREFIX}.{name}", exclusive=True, arguments=arguments).method.queue


def deliveries(channel, queue):
    for method, properties, body in channel.consume(queue, inactivity_timeout=PATIENCE_SECONDS):
        assert method, f"nothing arrived on {queue}"
        yield method, properties, body


@contextmanager
def raises(error_type, **attributes):
    try:
        yield
    except error_type as error:
        assert all(getattr(error, name) == value for name, value in attributes.items()), error
    else:
        raise AssertionError(f"expected {error_type.__name__}")


def prints_urgent_jobs_first(channel):
    jobs = declare(channel, "by-priority", {"x-max-priority": 5})
    for body, priority in [(b"leaflet", 1), (b"contract", 5), (b"menu", 3), (b"poster", 1)]:
        channel.basic_publish("", jobs, body, pika.BasicProperties(priority=priority))
    printed = [channel.basic_get(jobs, auto_ack=True)[2] for _ in range(4)]
    assert printed == [b"contract", b"menu", b"leaflet", b"poster"], printed


def hears_of_jobs_that_were_not_taken(channel):
    tray = declare(channel, "tray", {"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.basic_publish("", tray, b"fits")
    with raises(NackError):
        channel.basic_publish("", tray, b"overflows")
    with raises(UnroutableError):
        channel.basic_publish("", f"{PREFIX}.nowhere", b"lost", mandatory=True)


def retries_through_a_waiting_queue(channel):
    def dead_letter_to(name):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{PREFIX}.{name}"}

    jobs = declare(channel, "jobs", dead_letter_to("waiting"))
    waiting = declare(channel, "waiting", {"x-message-ttl": 50, **dead_letter_to("jobs")})
    channel.basic_publish("", jobs, b"jams twice")

    arrivals = deliveries(channel, jobs)
    for _ in range(2):
        channel.basic_reject(next(arrivals)[0].delivery_tag, requeue=False)
    method, properties, body = next(arrivals)
    channel.basic_ack(method.delivery_tag)

    assert body == b"jams twice", body
    deaths = [(death["queue"], death["reason"], death["count"]) for death in properties.headers["x-death"]]
    assert deaths == [(waiting, "expired", 2), (jobs, "rejected", 2)], deaths


def is_refused_a_conflicting_declaration(channel):
    declare(channel, "proofs", {"x-message-ttl": 1000})
    with raises(ChannelClosedByBroker, reply_code=406):
        declare(channel, "proofs", {"x-message-ttl": 2000})
    with raises(ChannelClosedByBroker, reply_code=404):
        channel.connection.channel().queue_declare(f"{PREFIX}.missing", passive=True)


def main():
    with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
        for scenario in [
            prints_urgent_jobs_first,
            hears_of_jobs_that_were_not_taken,
            retries_through_a_waiting_queue,
            is_refused_a_conflicting_declaration,
        ]:
            channel = connection.channel()
            channel.confirm_delivery()
            scenario(channel)


main()
