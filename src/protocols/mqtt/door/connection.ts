import type { ConnectionDetails } from '../../../broker/connections.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import {
  getVarint,
  LARGEST_VARINT,
  MqttError,
  Packet,
  PacketReader,
  protocolError,
  PublishFlag,
  Reason,
  varintSize,
  Version,
} from '../codec/packets.ts';
import { NO_PROPERTIES, type Properties } from '../codec/properties.ts';
import { connack, outcome, PINGRESP } from '../codec/replies.ts';
import { readConnect, readOutcome, readVersion } from '../codec/requests.ts';
import { LARGEST_REQUEST, MOST_TOPIC_ALIASES, RECEIVE_MAXIMUM } from '../limits.ts';
import { type EvictionCause, LiveSession, type SessionHolder } from '../sessions/live-session.ts';
import { ensureRetainedStream } from '../sessions/queues.ts';
import { SESSIONS } from '../sessions/running.ts';
import { checkWill, willOf } from '../sessions/wills.ts';
import { Client } from './client.ts';
import { isPassing, reasonOf } from './errors.ts';
import {
  askedExpiryOf,
  clientIdOf,
  grantedExpiry,
  logIn,
  loginOf,
  loginRefusal,
  termsOf,
  TOKEN_METHOD,
  tokenIn,
} from './handshake.ts';
import { resumeSubscriptions, subscribe, unsubscribe } from './subscribing.ts';

/** What a PUBLISH may have besides its payload: the longest topic and properties, a packet id, and their sizes. */
const PUBLISH_OVERHEAD = 2 * 0xffff + 8;
const LONGEST_REASON = 1000;
const NOTHING = (): void => {};

/** Cuts a client's input into packets, handles those that open and close the connection, and passes on the others. */
export class MqttHandler implements ProtocolHandler, SessionHolder {
  readonly #connection: ClientConnection;
  /** Known once a CONNECT has begun. */
  #version: Version | undefined;
  #client: Client | undefined;
  #isAccepted = false;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
  }

  takeFrames(now: number): void {
    while (this.#connection.isReading && this.#takePacket(now));
  }

  endOfInput(): void {
    this.#client?.endOfInput();
  }

  onRoom(): void {
    this.#client?.deliveries?.wake();
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const none = { mechanism: '', heartbeatSeconds: 0, clientProperties: {}, channels: [] };
    return { frameMax: 0, channelMax: 0, ...(this.#client?.describe() ?? none) };
  }

  evict(cause: EvictionCause): void {
    if (cause === 'deleted') this.dismiss('the session is deleted');
    else this.#refuse(Reason.sessionTakenOver, 'another connection has taken over the session');
  }

  dismiss(reason: string | undefined): void {
    if (!this.#isAccepted) this.#refuse(Reason.serverUnavailable, reason);
    else this.#refuse(reason === undefined ? Reason.shuttingDown : Reason.administrativeAction, reason);
  }

  fail(error: unknown): void {
    const whenPassing = this.#isAccepted ? Reason.serverBusy : Reason.serverUnavailable;
    const reason = isPassing(error) ? whenPassing : reasonOf(error);
    if (reason !== Reason.unspecifiedError) return this.#refuse(reason, describeError(error));
    const cause = error instanceof Error ? error.stack : describeError(error);
    this.#connection.logger.error({ cause }, 'closing an MQTT connection');
    this.#refuse(reason, undefined);
  }

  release(): void {
    this.#client?.release();
  }

  /** Returns false if the next packet is not all there. */
  #takePacket(now: number): boolean {
    const connection = this.#connection;
    const { input } = connection.transport;
    const { bytes, position } = input;
    if (input.size < 2) return false;
    const type = bytes[position];
    const client = this.#client;
    if (client === undefined && type !== Packet.connect)
      throw protocolError('the first packet is not a CONNECT');
    const size = getVarint(bytes, position + 1, input.end);
    if (size < 0) return false;
    const isPublish = (type & 0xf0) === Packet.publish;
    this.#checkSize(size, isPublish);
    const start = position + 1 + varintSize(size);
    const end = start + size;
    if (end > input.end) return false;
    if (connection.waitIfBackedUp() || (isPublish && this.#waitToPublish(client!, type))) return true;

    input.position = end;
    if (isPublish) client!.publishing.publish(type, bytes, start, end, now);
    else if (type >= Packet.puback && type <= Packet.pubcomp) client!.acknowledge(type, bytes, start, end);
    else {
      const packet = new PacketReader(bytes, start, end);
      const pending = client === undefined ? this.#connect(packet) : this.#handle(client, type, packet);
      if (pending !== undefined) connection.waitFor(pending);
    }
    return true;
  }

  #checkSize(size: number, isPublish: boolean): void {
    const largestRequest = this.#isAccepted ? LARGEST_REQUEST : LARGEST_LOGIN_BYTES;
    const largest = isPublish ? this.#connection.settings.maxMessageSize + PUBLISH_OVERHEAD : largestRequest;
    if (size <= largest) return;
    throw new MqttError(
      Reason.packetTooLarge,
      `a packet of ${size} bytes is larger than the limit of ${largest}`,
    );
  }

  /** Returns whether the PUBLISH must stay in the input for now. */
  #waitToPublish({ session: { access } }: Client, type: number): boolean {
    const connection = this.#connection;
    if (connection.broker.alarms.holdsPublisher(connection.throttle)) connection.waitForStorage();
    else if (type & PublishFlag.retain && access.vhost.queues.get(RETAINED_STREAM) === undefined)
      this.#makeRetainedStream(access);
    return !connection.isReading;
  }

  #makeRetainedStream(access: LiveSession['access']): void {
    const { vhost } = access;
    this.#connection.waitFor(
      access.edit(() => ensureRetainedStream(vhost)).then((stream) => vhost.syncedFor(stream)),
    );
  }

  #handle(client: Client, type: number, packet: PacketReader): Promise<unknown> | void {
    if (type === Packet.subscribe) return subscribe(client, packet);
    if (type === Packet.unsubscribe) return unsubscribe(client, packet);
    if (type === Packet.disconnect) return this.#disconnect(client, packet);
    if (type === Packet.auth && client.terms.mechanism === TOKEN_METHOD) return this.#reauthenticate(packet);
    if (type === Packet.connect) throw protocolError('a connection has only one CONNECT');
    if (type !== Packet.pingreq)
      throw new MalformedError(`a client cannot send the packet 0x${type.toString(16)} here`);
    packet.finish();
    this.#send(PINGRESP);
  }

  async #connect(packet: PacketReader): Promise<void> {
    const connection = this.#connection;
    // A client of an unknown version is refused in the form that most versions read.
    this.#version = Version.v311;
    const version = (this.#version = readVersion(packet));
    const request = readConnect(packet, version);
    const [clientId, login] = [clientIdOf(version, request), loginOf(request, connection)];
    const will = request.will && willOf(request.will);
    const access = await logIn(connection, login, clientId);
    // A connection that has ended is not released again, so its session would keep the client id for ever.
    if (access === undefined || connection.hasBegunClosing) return;
    if (will !== undefined) checkWill(access, will);

    const askedExpiry = askedExpiryOf(version, request);
    const session = new LiveSession(clientId, access, this, grantedExpiry(askedExpiry, connection), will);
    const sessions = SESSIONS.get(connection.broker)!;
    const client = (this.#client = new Client(
      connection,
      termsOf(version, request, login),
      session,
      sessions,
    ));
    const isResumed = await sessions.open(session, request.cleanStart);
    if (isResumed) await Promise.all([client.loadPacketIds(), resumeSubscriptions(client)]);
    if (connection.hasBegunClosing) return;
    this.#accept(client, isResumed, {
      sessionExpiry: session.expirySeconds < askedExpiry ? session.expirySeconds : undefined,
      assignedClientId: request.clientId === '' ? clientId : undefined,
      authenticationMethod: request.properties.authenticationMethod,
    });
    await client.begin();
  }

  #accept({ terms }: Client, isResumed: boolean, properties: Properties): void {
    const connection = this.#connection;
    const { version, keepAliveSeconds } = terms;
    const limits = {
      receiveMaximum: RECEIVE_MAXIMUM,
      topicAliasMaximum: MOST_TOPIC_ALIASES,
      maximumPacketSize: Math.min(connection.settings.maxMessageSize, LARGEST_VARINT),
    };
    this.#isAccepted = true;
    this.#send(connack(version, Reason.success, { ...limits, ...properties }, isResumed)!);
    // The kit allows two intervals of silence, and MQTT one and a half of the client's.
    if (keepAliveSeconds > 0) connection.keepAlive(0.75 * keepAliveSeconds, NOTHING, 250 * keepAliveSeconds);
  }

  #reauthenticate(packet: PacketReader): Promise<void> {
    const { reason, properties } = readOutcome(packet, Version.v5, 'auth');
    if (reason !== Reason.reauthenticate) throw protocolError('an AUTH does not ask to authenticate again');
    return this.#connection.renew(tokenIn(properties), {
      accept: () => this.#send(outcome(Packet.auth, Reason.success, { authenticationMethod: TOKEN_METHOD })),
      refuse: (refusal) =>
        this.#connection.fail(new MqttError(Reason.notAuthorized, loginRefusal(refusal).message)),
    });
  }

  #disconnect({ session, terms }: Client, packet: PacketReader): void {
    const { reason, properties } = readOutcome(packet, terms.version, 'disconnect');
    const { sessionExpiry = session.expirySeconds } = properties;
    if (session.expirySeconds === 0 && sessionExpiry > 0)
      throw protocolError('a session that began with no expiry interval cannot be given one');
    session.expirySeconds = grantedExpiry(sessionExpiry, this.#connection);
    if (reason === Reason.success) session.will = undefined;
    this.#connection.end();
  }

  /** Tells the client why the connection ends, as far as its version allows. */
  #refuse(reason: number, text: string | undefined): void {
    const connection = this.#connection;
    const version = this.#version;
    const encode = (properties: Readonly<Properties>): Buffer | undefined => {
      if (!this.#isAccepted) return version && connack(version, reason, properties);
      return version === Version.v5 ? outcome(Packet.disconnect, reason, properties) : undefined;
    };
    const told = encode({ reasonString: text?.slice(0, LONGEST_REASON).replaceAll('\0', '') });
    const largest = this.#client?.terms.maximumPacketSize ?? Infinity;
    if (told !== undefined) this.#send(told.length <= largest ? told : encode(NO_PROPERTIES)!);
    if (text !== undefined)
      connection.logger.info({ clientId: connection.ownName, cause: text }, 'closing an MQTT connection');
    connection.end();
  }

  #send(packet: Buffer): void {
    this.#connection.transport.outbox.write(packet);
  }
}
