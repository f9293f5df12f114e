"""Scenarios for RabbitMQ's Python client of AMQP 1.0. Each prints PASS or FAIL, and its name."""

import os

import rabbitmq_amqp_python_client as rmq

connection = rmq.Environment(uri=os.environ["AMQP_URL"]).connection()
connection.dial()
management = connection.management()


class Done(Exception):
    """Ends a consumer's loop."""


def consume(queue, count, settle, options=None):
    messages = []

    class Handler(rmq.AMQPMessagingHandler):
        def on_amqp_message(self, event):
            messages.append(event.message)
            settle(self.delivery_context, event, len(messages))
            if len(messages) == count:
                raise Done

    address = rmq.AddressHelper.queue_address(queue)
    consumer = connection.consumer(address, message_handler=Handler(), consumer_options=options)
    try:
        consumer.run()
    except Done:
        consumer.close()
    return messages


def routes_and_retries_with_annotations(name):
    management.declare_exchange(rmq.ExchangeSpecification(name=name))
    management.declare_queue(rmq.QuorumQueueSpecification(name=name))
    binding = management.bind(rmq.ExchangeToQueueBindingSpecification(name, name, "paid"))
    publisher = connection.publisher(rmq.AddressHelper.exchange_address(name, "paid"))
    assert publisher.publish(rmq.Message(body=b"order")).remote_state == rmq.OutcomeState.ACCEPTED
    management.unbind(binding)
    assert publisher.publish(rmq.Message(body=b"lost")).remote_state == rmq.OutcomeState.RELEASED
    assert management.queue_info(name).message_count == 1

    def settle(context, event, number):
        context.requeue_with_annotations(event, {"x-opt-why": "busy"}) if number == 1 else context.accept(event)

    _, again = consume(name, 2, settle)
    assert (bytes(again.body), again.annotations["x-opt-why"]) == (b"order", "busy"), again


def filters_a_stream(name):
    management.declare_queue(rmq.StreamSpecification(name=name))
    publisher = connection.publisher(rmq.AddressHelper.queue_address(name))
    for total in range(6):
        publisher.publish(rmq.Message(body=b"order", application_properties={"total": total}))
    options = rmq.StreamConsumerOptions(rmq.OffsetSpecification.first, rmq.StreamFilterOptions(sql="total IN (1, 4)"))
    messages = consume(name, 2, lambda context, event, _: context.accept(event), options)
    assert [message.annotations["x-stream-offset"] for message in messages] == [1, 4], messages


for scenario in [routes_and_retries_with_annotations, filters_a_stream]:
    try:
        scenario(f"python.{scenario.__name__}")
        print("PASS", scenario.__name__)
    except Exception as failure:
        print("FAIL", scenario.__name__, repr(failure))
