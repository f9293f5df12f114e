import type { Credentials, Origin } from '../../broker/access/authenticator.ts';
import type { Principal } from '../../broker/access/principal.ts';
import type { Broker } from '../../broker/broker.ts';
import {
  actorOf,
  applyRights,
  type Connection,
  type ConnectionDetails,
  nameOf,
} from '../../broker/connections.ts';
import { type Operation, requestOperation } from '../../broker/events/actions.ts';
import type { Session } from '../../broker/session.ts';
import type { Counters } from '../../broker/statistics.ts';
import { Throttle } from '../../storage/back-pressure.ts';
import { describeError } from '../../support/errors.ts';
import { type Logger, withFields } from '../../support/logger.ts';
import type { ClientSocket, SocketHandler } from './client-socket.ts';
import { ConnectionLogin, type LoginHolder, type RenewalReplies } from './connection-login.ts';
import { Heartbeat } from './heartbeat.ts';
import { LOGIN_TIMEOUT_MS } from './login-limits.ts';
import { Pipe } from './pipe.ts';

/** A protocol's side of one connection. */
export interface ProtocolHandler {
  /** Handles whole frames from the input for as long as the connection `isReading`. What it throws goes to `fail`. */
  takeFrames(now: number): void;
  /** No more frames follow in this turn, and the input's bytes are about to be reused. */
  endOfInput(): void;
  /** The outbox, which was full, has room for deliveries. */
  onRoom(): void;
  /** Tells the client of the error, and then calls the connection's `end` or `awaitGoodbye`. */
  fail(error: unknown): void;
  /** Like `fail`, for a client that has done nothing wrong. With no reason, the broker is stopping. */
  dismiss(reason: string | undefined): void;
  /** Gives back the client's consumers and unsettled deliveries. Called once, before the sessions close. */
  release(): void;
  describe(): Omit<ConnectionDetails, 'state'>;
  /** These two are for a protocol that can tell a publisher of an alarm. With no reason, the alarm has ended. */
  isAwaitingConfirm?(): boolean;
  sendBlocked?(reason: string | undefined): void;
  /** For a protocol that can ask a client for new credentials, because the present ones will soon expire. */
  askToRenew?(): void;
}

export type HandlerClass = new (connection: ClientConnection) => ProtocolHandler;

type ProtocolNames = Connection['protocol'];

/** A protocol that can take over a connection to another protocol's port. */
export interface Guest extends ProtocolNames {
  isGreeting(firstBytes: Buffer): boolean;
  readonly loadHandler: () => Promise<HandlerClass>;
}

export interface DoorSettings {
  readonly productName: string;
  readonly maxMessageSize: number;
  /** The seconds between heartbeats that an AMQP 0-9-1 client is offered. */
  readonly heartbeat: number;
  readonly mqttMaxSessionExpiry: string;
  readonly advertisedHost?: string | undefined;
}

/**
 * What a connection needs in any protocol: the read loop and its waits, login, heartbeats, blocking, closing, and the
 * entry in the broker's lists. The handler is called once for each read and runs its own loop over the frames, and this
 * class has no subclass, so that every call on the path of a frame has one target.
 */
export class ClientConnection implements SocketHandler, Connection, LoginHolder {
  protocol: ProtocolNames;
  readonly transport: ClientSocket;
  readonly broker: Broker;
  readonly settings: DoorSettings;
  readonly throttle: Throttle;
  readonly sessions = new Set<Session>();
  ownName: string | undefined;
  connectedAt = 0;
  /** While `closing`, the connection waits for the client to answer the broker's goodbye. */
  state: 'opening' | 'open' | 'closing' | 'ended' = 'opening';

  readonly #guests: readonly Guest[];
  #handler: ProtocolHandler;
  #waitsFor: 'request' | 'storage' | 'limit' | 'client' | undefined;
  #hasSentBlocked = false;
  #isUnannounced = false;
  #heartbeat: Heartbeat | undefined;
  #login: ConnectionLogin | undefined;

  constructor(
    protocol: ProtocolNames,
    Handler: HandlerClass,
    socket: ClientSocket,
    broker: Broker,
    settings: DoorSettings,
    guests: readonly Guest[] = [],
  ) {
    this.#guests = guests;
    this.protocol = protocol;
    this.transport = socket;
    this.broker = broker;
    this.settings = settings;
    this.throttle = new Throttle(broker.storage.context);
    socket.outbox.lease = broker.cluster;
    socket.setDeadline(LOGIN_TIMEOUT_MS);
    this.#handler = new Handler(this);
  }

  /** Made at each use, since most connections never log. */
  get logger(): Logger {
    return withFields(this.broker.logger, { peer: this.transport.remote });
  }

  get isReading(): boolean {
    return this.#waitsFor === undefined && this.state !== 'ended';
  }

  get hasBegunClosing(): boolean {
    return this.state === 'closing' || this.state === 'ended';
  }

  get origin(): Origin {
    const { peerHost: address, isLoopback } = this.transport;
    return { address, isLoopback, door: this.protocol.name };
  }

  /** Known once `logIn` has succeeded. A renewal replaces the principal with another of the same user. */
  get principal(): Principal {
    return this.#login!.principal;
  }

  /** For a handler that does not know the first bytes that it has taken. Returns whether a guest reads them again. */
  handOver(firstBytes: Buffer): boolean {
    const guest = this.#guests.find((each) => each.isGreeting(firstBytes));
    if (guest === undefined) return false;
    this.transport.input.position -= firstBytes.length;
    this.protocol = guest;
    this.waitFor(guest.loadHandler().then((Handler) => (this.#handler = new Handler(this))));
    return true;
  }

  /** `asError` puts a refusal in the protocol's terms. The connection is dismissed when the credentials expire. */
  async logIn(credentials: Credentials, asError: (refusal: unknown) => Error): Promise<void> {
    const { logins, clock } = this.broker;
    const { stream } = this.transport;
    // A login may wait its turn behind many others, which is no delay of the client's.
    this.transport.clearDeadline();
    const login =
      stream instanceof Pipe && stream.user !== undefined
        ? logins.review(logins.resume({ user: stream.user, method: 'link' }))
        : logins.logIn(credentials, this.origin);
    const principal = await login.catch((refusal: unknown) => {
      throw asError(refusal);
    });
    if (this.state !== 'opening') return;
    this.transport.setDeadline(LOGIN_TIMEOUT_MS);
    this.#login = new ConnectionLogin(principal, this, logins, clock);
  }

  /** Replaces the connection's rights and expiry with those of new credentials. Pass the result to `waitFor`. */
  renew(credentials: Credentials, replies: RenewalReplies): Promise<void> {
    return this.#login!.renew(credentials, replies);
  }

  onRenewed(): void {
    applyRights(this);
  }

  onExpiring(): void {
    // A connection cannot show another certificate.
    if (this.state === 'open' && this.principal.method !== 'certificate') this.#handler.askToRenew?.();
  }

  onExpired(): void {
    if (this.principal.method === 'certificate') return this.#shutOut('the certificate has expired');
    const isUnread = this.#waitsFor === 'storage' && this.broker.alarms.reason !== undefined;
    this.#shutOut(
      `the token has expired${isUnread ? ', and an alarm kept any renewal from being read' : ''}`,
    );
  }

  onRevoked(refusal: unknown): void {
    this.#shutOut(describeError(refusal));
  }

  /** Lists the connection, after `logIn`, and lifts its deadline. Rejects if the user has too many connections. */
  async open(ownName?: string): Promise<void> {
    this.ownName = ownName;
    this.connectedAt = this.broker.clock.now();
    const admitted = this.broker.connections.add(this);
    this.broker.alarms.reasonListeners.add(this.#reviewBlocking);
    this.transport.clearDeadline();
    this.state = 'open';
    await admitted;
    if (!this.broker.events.feed?.isBound) return;
    // The event names the virtual host of the session, which the protocol opens next.
    this.#isUnannounced = true;
    this.broker.clock.defer(() => {
      this.#isUnannounced = false;
      if (this.state === 'open') this.#announce('connection.created');
    });
  }

  /** For the error that ends a request. Only the refusal of a client that has logged in is recorded. */
  recordRefusal(operation: Operation, error: unknown): void {
    if (this.#login !== undefined) this.broker.events.recordRefusal(actorOf(this), operation, error);
  }

  /** Calls `beat` twice in each interval or every `tickMs`, and drops a client that is silent for two intervals. */
  keepAlive(seconds: number, beat: (isClientSilent: boolean) => void, tickMs?: number): void {
    this.#heartbeat = new Heartbeat({
      seconds,
      tickMs,
      beat,
      isListening: () => this.transport.isListening || this.#waitsFor === 'client',
      onSilence: () => {
        this.logger.warn({ heartbeatSeconds: seconds }, 'dropping a silent connection');
        this.transport.stream.destroy();
      },
    });
  }

  /** Stops reading until a request has been carried out. A rejection fails the connection. */
  waitFor(request: Promise<unknown>): void {
    this.#waitsFor = 'request';
    request.then(this.#resume, this.fail);
  }

  /** Stops reading until a rate or a quota has room, if `room` is given. That may take long, so a client that goes is not waited for. */
  waitForLimit(room: Promise<unknown> | undefined): void {
    if (room === undefined) return;
    this.waitFor(room);
    this.#waitsFor = 'limit';
  }

  /** Stops reading until the alarms have changed. The handler must leave the publish in the input. */
  waitForStorage(): void {
    this.#waitsFor = 'storage';
    this.broker.alarms.waitForChange(this.#resume, this.throttle);
  }

  /** If the client leaves too many replies unread, stops reading until it catches up, and returns true. */
  waitIfBackedUp(): boolean {
    if (!this.transport.outbox.isBackedUp(this.settings.maxMessageSize)) return false;
    this.#waitsFor = 'client';
    return true;
  }

  readonly fail = (error: unknown): void => {
    this.recordRefusal(requestOperation('connection'), error);
    if (!this.hasBegunClosing) this.#handler.fail(error);
  };

  /** Stops using the broker, but reads on for a moment, so that the handler can find the client's answer. */
  awaitGoodbye(): void {
    this.#release('closing');
    this.transport.setDeadline();
    queueMicrotask(this.#resume);
  }

  end(whoHangsUp?: 'broker' | 'client'): void {
    if (this.state === 'ended') return;
    this.#release('ended');
    this.transport.end(whoHangsUp);
  }

  describe(): ConnectionDetails {
    const isBlocked = this.#waitsFor === 'storage' || this.#hasSentBlocked;
    return { ...this.#handler.describe(), state: isBlocked ? 'blocked' : 'running' };
  }

  counters(): Counters {
    return { recv_oct: this.transport.bytesReceived, send_oct: this.transport.bytesSent };
  }

  close(reason?: string): void {
    if (!this.hasBegunClosing) this.#handler.dismiss(reason);
  }

  onInput(): void {
    this.#heartbeat?.noteInput();
    this.broker.alarms.review();
    this.#read();
  }

  onRoom(): void {
    this.#handler.onRoom();
    if (this.#waitsFor === 'client') this.#resume();
  }

  /** The frames that a client sent before it went are still handled, unless that would mean waiting out an alarm. */
  onClose(): void {
    const waitsForDisk = this.#waitsFor === 'request' || this.#waitsFor === 'storage';
    if (!waitsForDisk || this.broker.alarms.reason !== undefined) this.end();
  }

  readonly #resume = (): void => {
    this.#waitsFor = undefined;
    this.#read();
  };

  #read(): void {
    const outer = this.throttle.enter();
    try {
      if (this.isReading) this.#handler.takeFrames(this.broker.clock.now());
    } catch (error) {
      // After a second error the frames cannot be told apart any more, so the client's answer will not be found.
      if (this.hasBegunClosing) this.end();
      else this.fail(error);
    } finally {
      this.throttle.leave(outer);
    }
    if (this.state === 'open') {
      this.#handler.endOfInput();
      this.#reviewBlocking();
    }
    if (this.transport.stream.destroyed) this.onClose();
    if (this.state !== 'ended') this.transport.setWaiting(this.#waitsFor !== undefined);
  }

  /** A client hears of an alarm if its next publish must wait, or if it awaits a confirm that the alarm may hold up. */
  readonly #reviewBlocking = (): void => {
    const { reason } = this.broker.alarms;
    const isAlarm = reason !== undefined;
    // A client that has gone must not keep its messages and queues for as long as the alarm holds up its last request.
    if (isAlarm && this.transport.stream.destroyed) return this.end();
    if (isAlarm === this.#hasSentBlocked || this.state !== 'open') return;
    if (isAlarm && this.#waitsFor !== 'storage' && !this.#handler.isAwaitingConfirm?.()) return;
    this.#hasSentBlocked = isAlarm;
    this.#handler.sendBlocked?.(reason);
  };

  #shutOut(reason: string): void {
    this.broker.events.record(actorOf(this), requestOperation('connection'), 'refused', reason);
    this.close(reason);
  }

  #announce(routingKey: string): void {
    this.broker.events.announce(routingKey, () => {
      const { peerHost, peerPort, host, port, isSecure } = this.transport;
      const [user, vhost] = [this.principal.name, [...this.sessions].at(0)?.vhost.name];
      const ends = { peer_host: peerHost, peer_port: peerPort, host, port, ssl: isSecure };
      const names = { name: nameOf(this), user_provided_name: this.ownName, protocol: this.protocol.title };
      return { ...names, ...ends, vhost, user, user_who_performed_action: user, type: 'network' };
    });
  }

  #release(state: 'closing' | 'ended'): void {
    const { alarms, connections } = this.broker;
    const wasReleased = this.hasBegunClosing;
    const wasOpen = this.state === 'open';
    this.state = state;
    if (wasReleased) return;
    this.#heartbeat?.stop();
    this.#login?.stop();
    alarms.stopWaiting(this.#resume);
    alarms.reasonListeners.delete(this.#reviewBlocking);
    this.#handler.release();
    connections.remove(this);
    if (wasOpen && !this.#isUnannounced) this.#announce('connection.closed');
  }
}
