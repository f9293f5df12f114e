import type { Broker } from '../broker/broker.ts';
import type { Session } from '../broker/session.ts';
import { decodeTable, Field, type FieldTable, tableOf } from '../message/field-table.ts';
import { VERSION } from '../support/version.ts';
import type { Method } from '../wire/amqp/methods.ts';
import { AmqpError } from './errors.ts';
import type { Sender } from './sender.ts';

export const LARGEST_FRAME = 131_072;
const SMALLEST_FRAME_MAX = 4096;
const MOST_CHANNELS = 2047;
const PROPOSED_HEARTBEAT_SECONDS = 60;

const CAPABILITIES = [
  'publisher_confirms',
  'exchange_exchange_bindings',
  'basic.nack',
  'consumer_cancel_notify',
  'connection.blocked',
  'consumer_priorities',
  'authentication_failure_close',
  'per_consumer_qos',
  'direct_reply_to',
];

const SERVER_PROPERTIES = tableOf({
  capabilities: Field.table(tableOf(Object.fromEntries(CAPABILITIES.map((name) => [name, true])))),
  cluster_name: 'keyway',
  copyright: 'The Keyway authors',
  information: `Keyway ${VERSION}, speaking AMQP 0-9-1 as RabbitMQ 4.3 does`,
  platform: `Node.js ${process.versions.node}`,
  product: 'Keyway',
  // Clients such as Celery switch features on by this, so it is that of the RabbitMQ whose behaviour this follows.
  version: '4.3.0',
});

/** How each mechanism's response gives a user and a password. */
const MECHANISMS = new Map<string, (response: Buffer) => (string | undefined)[]>([
  ['PLAIN', (response) => response.toString().split('\0').slice(1)],
  ['AMQPLAIN', (response) => ['LOGIN', 'PASSWORD'].map((name) => decodeTable(response).get(name)?.asText())],
  ['ANONYMOUS', () => ['guest', 'guest']],
]);

/** A failed login of a client that cannot be told so with a close. */
export class SilentRefusal extends AmqpError {}

/** The exchange that opens a connection, from `connection.start` to `connection.open-ok`, and what it agreed. */
export class Handshake {
  channelMax = MOST_CHANNELS;
  frameMax = LARGEST_FRAME;
  heartbeatSeconds = 0;
  readonly #broker: Broker;
  readonly #sender: Sender;
  readonly #isFromLoopback: boolean;
  #expected: 'connection.start-ok' | 'connection.tune-ok' | 'connection.open' = 'connection.start-ok';
  #capabilities: FieldTable | undefined;
  #user = '';

  constructor(broker: Broker, sender: Sender, isFromLoopback: boolean) {
    this.#broker = broker;
    this.#sender = sender;
    this.#isFromLoopback = isFromLoopback;
  }

  clientHas(capability: string): boolean {
    return this.#capabilities?.get(capability)?.asBoolean() === true;
  }

  begin(): void {
    this.#sender.method(0, 'connection.start', {
      versionMinor: 9,
      properties: SERVER_PROPERTIES,
      mechanisms: Buffer.from([...MECHANISMS.keys()].join(' ')),
      locales: Buffer.from('en_US'),
    });
  }

  /** Returns the session once the connection is open. */
  take(method: Method): Session | undefined {
    if (method.name !== this.#expected)
      throw new AmqpError('COMMAND_INVALID', `expected ${this.#expected}, got ${method.name}`);
    if (method.name === 'connection.start-ok') this.#logIn(method);
    else if (method.name === 'connection.tune-ok') this.#tune(method);
    else {
      const session = this.#broker.openSession(this.#user, method.virtualHost);
      this.#sender.method(0, 'connection.open-ok');
      return session;
    }
    return undefined;
  }

  #logIn({ properties, mechanism, response }: Method<'connection.start-ok'>): void {
    this.#capabilities = properties.get('capabilities')?.asTable();
    const read = MECHANISMS.get(mechanism);
    if (read === undefined)
      throw new AmqpError('ACCESS_REFUSED', `unknown authentication mechanism '${mechanism}'`);
    const [user = '', password = ''] = read(response);
    const fault = this.#broker.checkLogin({ user, password, isFromLoopback: this.#isFromLoopback });
    if (fault !== undefined) {
      const Refusal = this.clientHas('authentication_failure_close') ? AmqpError : SilentRefusal;
      const detail = `Login was refused using authentication mechanism ${mechanism}. For details see the broker logfile.`;
      throw new Refusal('ACCESS_REFUSED', detail, { cause: `${fault} (user '${user.slice(0, 255)}')` });
    }
    this.#user = user;
    this.#expected = 'connection.tune-ok';
    const heartbeat = PROPOSED_HEARTBEAT_SECONDS;
    this.#sender.method(0, 'connection.tune', {
      channelMax: MOST_CHANNELS,
      frameMax: LARGEST_FRAME,
      heartbeat,
    });
  }

  #tune({ channelMax, frameMax, heartbeat }: Method<'connection.tune-ok'>): void {
    checkRange('channel_max', channelMax, 1, MOST_CHANNELS);
    checkRange('frame_max', frameMax, SMALLEST_FRAME_MAX, LARGEST_FRAME);
    this.channelMax = channelMax;
    this.frameMax = frameMax;
    this.heartbeatSeconds = heartbeat;
    this.#expected = 'connection.open';
  }
}

function checkRange(name: string, value: number, lowest: number, highest: number): void {
  if (value >= lowest && value <= highest) return;
  throw new AmqpError('NOT_ALLOWED', `negotiated ${name} = ${value} is not between ${lowest} and ${highest}`);
}
