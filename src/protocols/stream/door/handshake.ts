import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import { describeError, MalformedError, RefusedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { credentialsOf, mechanismsFor } from '../../shared/sasl.ts';
import { serverProperties } from '../../shared/server-properties.ts';
import { Code, type FrameReader, FrameWriter, Key, LARGEST_FRAME } from '../codec/frames.ts';
import { Client } from './client.ts';
import { StreamError } from './errors.ts';
import { addressOf } from './metadata.ts';

const PROPOSED_HEARTBEAT_SECONDS = 60;
const LONGEST_HEARTBEAT_SECONDS = 0xffff;
const HEARTBEAT = new FrameWriter().begin(Key.heartbeat).end().view();

/** The exchange that opens a connection, and the values agreed. A client may authenticate again later, to renew a token. */
export class Handshake {
  frameMax = LARGEST_FRAME;
  heartbeatSeconds = PROPOSED_HEARTBEAT_SECONDS;
  /** Empty until the client has logged in. */
  mechanism = '';
  clientProperties: Record<string, string> = {};
  readonly #connection: ClientConnection;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
  }

  exchangeProperties(fields: FrameReader): void {
    const frame = new FrameWriter().answer(Key.peerProperties, fields.u32(), Code.ok);
    this.clientProperties = Object.fromEntries(fields.properties());
    this.#send(frame.properties(serverProperties(this.#connection)));
  }

  listMechanisms(fields: FrameReader): void {
    const frame = new FrameWriter().answer(Key.saslHandshake, fields.u32(), Code.ok);
    this.#send(frame.strings(mechanismsFor(this.#connection.transport)));
  }

  async authenticate(fields: FrameReader): Promise<void> {
    const connection = this.#connection;
    const [correlationId, mechanism, response] = [fields.u32(), fields.string(), fields.lastBytes()];
    const answer = (code: number): FrameWriter =>
      new FrameWriter().answer(Key.saslAuthenticate, correlationId, code);
    const refuse = (error: unknown): void => this.#refuse(answer(Code.authenticationFailure), error);
    const credentials = credentialsOf(mechanism, response, connection.transport);
    if (credentials === undefined)
      return this.#refuse(answer(Code.saslMechanismNotSupported), `unknown mechanism '${mechanism}'`);
    if (mechanism === 'PLAIN' && response.toString().split('\0').length < 3)
      return this.#refuse(answer(Code.saslError), 'the PLAIN response lacks a user or a password');
    if (connection.state === 'open')
      return connection.renew(credentials, { accept: () => this.#send(answer(Code.ok)), refuse });
    if (this.mechanism !== '') throw new MalformedError('the client has already logged in');
    try {
      await connection.logIn(
        credentials,
        (error) => new StreamError(Code.authenticationFailure, describeError(error)),
      );
    } catch (error) {
      return refuse(error);
    }
    this.mechanism = mechanism;
    this.#send(answer(Code.ok));
    this.#send(new FrameWriter().begin(Key.tune).u32(LARGEST_FRAME).u32(PROPOSED_HEARTBEAT_SECONDS));
  }

  tune(fields: FrameReader): void {
    this.frameMax = Math.min(fields.u32() || LARGEST_FRAME, LARGEST_FRAME);
    this.heartbeatSeconds = Math.min(fields.u32(), LONGEST_HEARTBEAT_SECONDS);
  }

  /** Gives `undefined` if the connection was refused, or has closed meanwhile. */
  async open(fields: FrameReader): Promise<Client | undefined> {
    const connection = this.#connection;
    const { broker, transport } = connection;
    const [correlationId, vhost] = [fields.u32(), fields.string()];
    if (this.mechanism === '') throw new MalformedError('the client has not logged in');
    try {
      checkUpgraded(broker.cluster, 'used through the stream protocol');
      const { host, port } = addressOf(connection, broker.cluster.node);
      await connection.open(this.clientProperties.connection_name?.slice(0, 255) || undefined);
      if (connection.hasBegunClosing) return undefined;
      const session = broker.openSession(connection.principal, vhost, connection);
      await session.admitted;
      if (connection.hasBegunClosing) return undefined;
      const frame = new FrameWriter().answer(Key.open, correlationId, Code.ok);
      this.#send(frame.properties({ advertised_host: host, advertised_port: String(port) }));
      if (this.heartbeatSeconds > 0)
        connection.keepAlive(this.heartbeatSeconds, () => transport.outbox.write(HEARTBEAT));
      return new Client(connection, session, this.frameMax);
    } catch (error) {
      if (!(error instanceof RefusedError)) throw error;
      connection.recordRefusal(requestOperation('connection'), error);
      this.#refuse(
        new FrameWriter().answer(Key.open, correlationId, Code.virtualHostAccessFailure).u32(0),
        error,
      );
      return undefined;
    }
  }

  #refuse(answer: FrameWriter, cause: unknown): void {
    this.#connection.logger.info({ cause: describeError(cause) }, 'refusing a stream connection');
    this.#send(answer);
    this.#connection.end();
  }

  #send(frame: FrameWriter): void {
    if (!this.#connection.hasBegunClosing) this.#connection.transport.outbox.write(frame.end().view());
  }
}
