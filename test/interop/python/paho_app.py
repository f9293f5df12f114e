"""Eclipse Paho's client, in versions 3.1.1 and 5, over TCP and WebSocket."""

import os
import queue
import traceback
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

WAIT_SECONDS = 30


class Device:
    def __init__(self, client_id, version=mqtt.MQTTv5, transport="tcp", persistent=False, will=None):
        is_v5 = version == mqtt.MQTTv5
        self.answers, self.messages = queue.Queue(), queue.Queue()
        self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id,
            protocol=version,
            transport=transport,
            clean_session=None if is_v5 else not persistent,
            reconnect_on_failure=False,
        )
        self.client.on_connect = lambda _client, _data, flags, *_: self.answers.put(flags.session_present)
        self.client.on_subscribe = lambda _client, _data, _id, reasons, _: self.answers.put(reasons[0].value)
        self.client.on_message = lambda _client, _data, message: self.messages.put(message)
        self.client.username_pw_set("guest", "guest")
        self.client.ws_set_options(path="/ws")
        if will:
            self.client.will_set(*will, qos=1)
        url = urlsplit(os.environ["MQTT_URL" if transport == "tcp" else "HTTP_URL"])
        options = {}
        if is_v5 and persistent:
            options = {"clean_start": False, "properties": properties(PacketTypes.CONNECT, SessionExpiryInterval=60)}
        self.client.connect(url.hostname, url.port, **options)
        self.client.loop_start()
        self.was_present = self.answers.get(timeout=WAIT_SECONDS)

    def subscribe(self, topic_filter, **options):
        self.client.subscribe(topic_filter, **options)
        return self.answers.get(timeout=WAIT_SECONDS)

    def publish(self, topic, payload, qos=1, **options):
        self.client.publish(topic, payload, qos, **options).wait_for_publish(WAIT_SECONDS)

    def take(self):
        return self.messages.get(timeout=WAIT_SECONDS)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


def properties(packet_type, **values):
    result = Properties(packet_type)
    for name, value in values.items():
        setattr(result, name, value)
    return result


def every_qos_on_each_transport():
    for version in (mqtt.MQTTv311, mqtt.MQTTv5):
        for transport in ("tcp", "websockets"):
            device = Device("echo", version, transport)
            assert device.subscribe("echo/+", qos=2) == 2
            for qos in (0, 1, 2):
                device.publish("echo/v1.0", bytes(range(256)), qos)
                message = device.take()
                assert (message.topic, message.qos, message.payload) == ("echo/v1.0", qos, bytes(range(256)))
            device.close()


def a_persistent_session_gets_what_it_missed():
    writer = Device("writer")
    for version in (mqtt.MQTTv311, mqtt.MQTTv5):
        reader = Device(f"reader-{version}", version, persistent=True)
        reader.subscribe("missed/#", qos=2)
        reader.close()
        for number in range(50):
            writer.publish("missed/x", number, 2)
        reader = Device(f"reader-{version}", version, persistent=True)
        assert reader.was_present
        assert [int(reader.take().payload) for _ in range(50)] == list(range(50))
        reader.close()
    writer.close()


def request_and_response():
    service, caller = Device("service"), Device("caller")
    service.subscribe("$share/workers/calls/#", qos=1)
    caller.subscribe("answers/#", options=SubscribeOptions(qos=1, noLocal=True))
    pairs = [("a", "1"), ("a", "2")]
    asked = properties(PacketTypes.PUBLISH, ResponseTopic="answers/1", CorrelationData=b"\0\xff", UserProperty=pairs)
    caller.publish("calls/add", "1+2", properties=asked)
    request = service.take().properties
    assert request.UserProperty == pairs
    answered = properties(PacketTypes.PUBLISH, CorrelationData=request.CorrelationData)
    service.publish(request.ResponseTopic, "3", properties=answered)
    assert caller.take().properties.CorrelationData == b"\0\xff"
    service.close()
    caller.close()


def retained_state_and_a_will():
    device, dashboard = Device("lamp", will=("status/lamp", "offline")), Device("dashboard")
    device.publish("status/lamp", "online", retain=True)
    dashboard.subscribe("status/+", qos=1)
    state = dashboard.take()
    assert (state.payload, state.retain) == (b"online", True)
    device.client.loop_stop()
    device.client.socket().close()
    assert dashboard.take().payload == b"offline"
    dashboard.close()


for scenario in (
    every_qos_on_each_transport,
    a_persistent_session_gets_what_it_missed,
    request_and_response,
    retained_state_and_a_will,
):
    try:
        scenario()
        print("PASS", scenario.__name__)
    except Exception:
        print("FAIL", scenario.__name__, repr(traceback.format_exc()))
