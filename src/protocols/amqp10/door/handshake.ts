import { type Json, tableToJson } from '../../../message/field-table.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { credentialsOf, hintFor, isHeldBack, mechanismsFor } from '../../shared/sasl.ts';
import { serverProperties } from '../../shared/server-properties.ts';
import { Descriptor } from '../codec/descriptors.ts';
import {
  AMQP_HEADER,
  encodeFrame,
  type FrameReader,
  FrameType,
  LARGEST_FRAME,
  SASL_HEADER,
  SMALLEST_FRAME_MAX,
} from '../codec/frames.ts';
import { type Fields, type ListName, SaslCode } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import { tableFrom } from '../format/fields.ts';
import { Amqp10Error } from './errors.ts';

export const CHANNEL_MAX = 2046;
/** A client that is silent for twice as long is dropped. */
export const IDLE_SECONDS = 30;
export const SHORTEST_IDLE_MS = 100;

const VHOST_PREFIX = 'vhost:';
const CAPABILITIES = Value.symbols([
  'ANONYMOUS-RELAY',
  'LINK_PAIR_V1_0',
  'AMQP_FILTEX_PROP_V1_0',
  'AMQP_FILTEX_SQL_V1_0',
]);

/** The exchange that opens a connection, from the SASL header to `open`, and the values agreed. */
export class Handshake {
  mechanism = '';
  maxFrameSize = SMALLEST_FRAME_MAX;
  channelMax = CHANNEL_MAX;
  /** How long the client lets the broker be silent. */
  clientIdleMs = Infinity;
  containerId = '';
  clientProperties: Record<string, Json> = {};
  readonly #connection: ClientConnection;
  #expected: 'saslHeader' | 'saslInit' | 'saslResponse' | 'amqpHeader' | 'open' = 'saslHeader';
  #hasSentOpen = false;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
  }

  /** Takes a protocol header, if one is due. Returns whether frames may follow. */
  takeHeader(): boolean {
    const { transport } = this.#connection;
    const isSasl = this.#expected === 'saslHeader';
    if (!isSasl && this.#expected !== 'amqpHeader') return true;
    const wanted = isSasl ? SASL_HEADER : AMQP_HEADER;
    const header = transport.input.take(wanted.length);
    if (header === undefined) return false;
    transport.outbox.write(wanted);
    if (!header.equals(wanted)) {
      this.#connection.end();
      return false;
    }
    this.#expected = isSasl ? 'saslInit' : 'open';
    if (isSasl) this.#send('saslMechanisms', { mechanisms: Value.symbols(mechanismsFor(transport)) });
    return true;
  }

  /** Resolves with the virtual host that the client wants, once the client has sent `open`. */
  async take(frame: FrameReader): Promise<string | undefined> {
    const expected = this.#expected as 'saslInit' | 'saslResponse' | 'open';
    const type = expected === 'open' ? FrameType.amqp : FrameType.sasl;
    if (frame.type !== type || frame.kind !== Descriptor[expected])
      throw new MalformedError(`expected ${expected}`);
    if (expected === 'open') return this.#takeOpen(frame.decode('open'));
    if (expected === 'saslInit') this.mechanism = frame.decode('saslInit').mechanism ?? '';
    const { response } = frame.decode(expected);
    if (response === undefined && expected === 'saslInit' && this.mechanism === 'PLAIN') {
      this.#expected = 'saslResponse';
      this.#send('saslChallenge', { challenge: NO_BYTES });
    } else await this.#logIn(response ?? NO_BYTES);
    return undefined;
  }

  sendOpen(isRefusal = false): void {
    const connection = this.#connection;
    const { node } = connection.broker.cluster;
    const properties = Object.entries({ node, ...serverProperties(connection) }).map(
      ([name, text]) => [Value.symbol(name), Value.string(text)] as const,
    );
    // This tells a client that a close follows at once.
    if (isRefusal)
      properties.push([Value.symbol('amqp:connection-establishment-failed'), Value.boolean(true)]);
    this.#hasSentOpen = true;
    this.#send('open', {
      containerId: node,
      maxFrameSize: LARGEST_FRAME,
      channelMax: this.channelMax,
      idleTimeOut: IDLE_SECONDS * 1000,
      offeredCapabilities: CAPABILITIES,
      properties: Value.map(properties),
    });
  }

  /** Tells the client of an error as far as the present stage allows. Returns whether a close was sent. */
  sendFailure(error: Amqp10Error): boolean {
    if (this.#expected === 'saslInit' || this.#expected === 'saslResponse')
      this.#send('saslOutcome', { code: isHeldBack(error.cause) ? SaslCode.temporary : SaslCode.refused });
    if (this.#expected !== 'open') return false;
    if (!this.#hasSentOpen) this.sendOpen(true);
    this.#send('close', { error: error.toValue() });
    return true;
  }

  async #logIn(response: Buffer): Promise<void> {
    const [connection, { mechanism }] = [this.#connection, this];
    const credentials = credentialsOf(mechanism, response, connection.transport);
    if (credentials === undefined)
      throw new Amqp10Error('unauthorized-access', `unknown authentication mechanism '${mechanism}'`);
    await connection.logIn(
      credentials,
      (cause) => new Amqp10Error('unauthorized-access', `Login was refused. ${hintFor(cause)}`, { cause }),
    );
    if (connection.hasBegunClosing) return;
    this.#expected = 'amqpHeader';
    this.#send('saslOutcome', { code: SaslCode.ok });
  }

  #takeOpen(open: Fields<'open'>): string {
    const { hostname = '', maxFrameSize = Infinity, channelMax = Infinity, idleTimeOut, containerId } = open;
    if (maxFrameSize < SMALLEST_FRAME_MAX)
      throw new Amqp10Error('not-allowed', `max-frame-size ${maxFrameSize} is below ${SMALLEST_FRAME_MAX}`);
    // 0 is no timeout.
    this.clientIdleMs = idleTimeOut || Infinity;
    if (this.clientIdleMs < SHORTEST_IDLE_MS)
      throw new Amqp10Error('not-allowed', `idle-time-out ${idleTimeOut} is below ${SHORTEST_IDLE_MS} ms`);
    this.maxFrameSize = Math.min(maxFrameSize, LARGEST_FRAME);
    this.channelMax = Math.min(channelMax, CHANNEL_MAX);
    this.containerId = containerId ?? '';
    this.clientProperties = tableToJson(tableFrom(open.properties));
    return hostname.startsWith(VHOST_PREFIX) ? hostname.slice(VHOST_PREFIX.length) : '/';
  }

  #send<Name extends ListName>(name: Name, fields: Fields<Name>): void {
    this.#connection.transport.outbox.write(encodeFrame(0, name, fields));
  }
}
