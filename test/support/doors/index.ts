// A client for each protocol, all with the same methods, for tests that mix the protocols.
//
// A message has a `body` and a `key`, and may have `headers`, `expiration`, `priority`, `contentType`, `correlationId` and
// `messageId`. A protocol leaves out what it cannot carry.
//
// | Member | Does |
// |---|---|
// | `static open(t, urls)` | Connects |
// | `static routes` | Whether the protocol publishes to exchanges. MQTT has only `amq.topic` |
// | `static verdicts` | The answers that a delivery takes, of `ack`, `fail`, `return` and `reject` |
// | `send({ exchange, stream }, messages, { batch })` | Publishes in order, and resolves with whether each was confirmed. `batch` is one of `static batches` |
// | `consume(queue, count, arguments)` | Begins the client's one consumer, with AMQP's arguments. MQTT consumes its session's queue |
// | `received()`, `take(count)` | Gives the deliveries that have come, or waits for some. Each is a message with `answer(verdict)` |
// | `pause()` | Asks for no more deliveries, and keeps those that have come. Pulsar, MQTT and the stream protocol cannot |
// | `sync()` | Resolves once the broker has read all that was sent, and the client all that was written before |
// | `begin()`, `commit()`, `abort()` | Puts the later sends and acks in a transaction. `commit` resolves with whether it took effect |
// | `close()` | Resolves once the broker has taken back what was not answered |
import { AmqpDoor } from './amqp.ts';
import { Amqp10Door } from './amqp10.ts';
import { MqttDoor } from './mqtt.ts';
import { PulsarDoor } from './pulsar.ts';
import { StompDoor } from './stomp.ts';
import { StreamDoor } from './stream.ts';

export { SESSION_QUEUE } from './mqtt.ts';

export const DOORS = {
  amqp: AmqpDoor,
  amqp10: Amqp10Door,
  stream: StreamDoor,
  pulsar: PulsarDoor,
  stomp: StompDoor,
  mqtt: MqttDoor,
};

export const DOOR_NAMES = Object.keys(DOORS);
export const TRANSACTIONAL = DOOR_NAMES.filter((name) => 'begin' in DOORS[name].prototype);
export const STREAM_READERS = DOOR_NAMES.filter((name) => name !== 'mqtt');
export const PAIRS = DOOR_NAMES.flatMap((from) => DOOR_NAMES.map((to) => `${from} to ${to}`));

/** The server's settings that open the doors which are off by default. */
export const EVERY_PORT = { streamPort: 0, mqttPort: 0, stompPort: 0 };
