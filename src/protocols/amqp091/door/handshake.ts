import type { Credentials } from '../../../broker/access/authenticator.ts';
import {
  decodeTable,
  Field,
  type FieldTable,
  type Json,
  tableOf,
  tableToJson,
} from '../../../message/field-table.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { credentialsOf, hintFor, mechanismsFor } from '../../shared/sasl.ts';
import { serverProperties } from '../../shared/server-properties.ts';
import { LARGEST_FRAME, SMALLEST_FRAME_MAX } from '../codec/frames.ts';
import type { Method } from '../codec/methods.ts';
import { AmqpError } from './errors.ts';
import type { Sender } from './sender.ts';

const MOST_CHANNELS = 2047;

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
  'confirm_resends',
];

const CAPABILITY_TABLE = Field.table(tableOf(Object.fromEntries(CAPABILITIES.map((name) => [name, true]))));

/** Only AMQP 0-9-1 has this mechanism. */
function amqplainCredentials(response: Buffer): Credentials {
  const table = decodeTable(response);
  return { user: table.get('LOGIN')?.asText() ?? '', password: table.get('PASSWORD')?.asText() ?? '' };
}

/** A refused login of a client that lacks `authentication_failure_close`, whose socket is just closed. */
export class SilentRefusal extends AmqpError {}

/** The exchange that opens a connection, from `connection.start` to `connection.open`, and the values agreed. */
export class Handshake {
  channelMax = MOST_CHANNELS;
  frameMax = LARGEST_FRAME;
  heartbeatSeconds = 0;
  mechanism = '';
  clientProperties: Record<string, Json> = {};
  readonly #connection: ClientConnection;
  readonly #sender: Sender;
  #expected: 'connection.start-ok' | 'connection.tune-ok' | 'connection.open' = 'connection.start-ok';
  #capabilities: FieldTable | undefined;

  constructor(connection: ClientConnection, sender: Sender) {
    this.#connection = connection;
    this.#sender = sender;
  }

  clientHas(capability: string): boolean {
    return this.#capabilities?.get(capability)?.asBoolean() === true;
  }

  begin(): void {
    const connection = this.#connection;
    const mechanisms = mechanismsFor(connection.transport).toSpliced(1, 0, 'AMQPLAIN');
    this.#sender.method(0, 'connection.start', {
      versionMinor: 9,
      properties: tableOf({ capabilities: CAPABILITY_TABLE, ...serverProperties(connection) }),
      mechanisms: Buffer.from(mechanisms.join(' ')),
      locales: Buffer.from('en_US'),
    });
  }

  /** Resolves with the virtual host that the client wants, once the client has sent `connection.open`. */
  async take(method: Method): Promise<string | undefined> {
    if (method.name !== this.#expected)
      throw new AmqpError('COMMAND_INVALID', `expected ${this.#expected}, got ${method.name}`);
    if (method.name === 'connection.open') return method.virtualHost;
    if (method.name === 'connection.start-ok') await this.#logIn(method);
    else this.#tune(method);
    return undefined;
  }

  async #logIn({ properties, mechanism, response }: Method<'connection.start-ok'>): Promise<void> {
    this.#capabilities = properties.get('capabilities')?.asTable();
    this.clientProperties = tableToJson(properties);
    this.mechanism = mechanism;
    const credentials =
      mechanism === 'AMQPLAIN'
        ? amqplainCredentials(response)
        : credentialsOf(mechanism, response, this.#connection.transport);
    if (credentials === undefined)
      throw new AmqpError('ACCESS_REFUSED', `unknown authentication mechanism '${mechanism}'`);
    await this.#connection.logIn(credentials, (error) => {
      const Refusal = this.clientHas('authentication_failure_close') ? AmqpError : SilentRefusal;
      return new Refusal(
        'ACCESS_REFUSED',
        `Login was refused using authentication mechanism ${mechanism}. ${hintFor(error)}`,
      );
    });
    if (this.#connection.hasBegunClosing) return;
    this.#expected = 'connection.tune-ok';
    this.#sender.method(0, 'connection.tune', {
      channelMax: MOST_CHANNELS,
      frameMax: LARGEST_FRAME,
      heartbeat: this.#connection.settings.heartbeat,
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
