import type { ChannelInfo, ConnectionDetails, ConsumerInfo } from '../../../broker/connections.ts';
import type { Queue, Standby } from '../../../broker/queues/queue.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { getU16 } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { Packet, PacketReader, protocolError, Reason, Version } from '../codec/packets.ts';
import { readOutcome } from '../codec/requests.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import { PacketIds, type PacketIdStore, storePacketIds } from '../sessions/packet-ids.ts';
import type { Sessions } from '../sessions/sessions.ts';
import { Acknowledgements } from './acknowledgements.ts';
import type { ClientContext } from './context.ts';
import { Deliveries } from './deliveries.ts';
import type { Terms } from './handshake.ts';
import { Publishing } from './publishing.ts';

const VERSION_NAMES = { [Version.v31]: '3.1', [Version.v311]: '3.1.1', [Version.v5]: '5.0' };

/** A client that has logged in. Most clients are idle, so each part is made at its first use. */
export class Client implements ClientContext, Standby {
  readonly connection: ClientConnection;
  readonly terms: Terms;
  readonly session: LiveSession;
  readonly sessions: Sessions;
  deliveries: Deliveries | undefined;
  /** While retained messages are being copied for the client, the filters that await their turn. */
  awaitingRetained: Set<string> | undefined;
  #publishing: Publishing | undefined;
  #acknowledgements: Acknowledgements | undefined;
  #storedPacketIds: string | undefined;
  /** The session's queue, once the client consumes from it or stands by for its first message. */
  #queue: Queue | undefined;
  #isStandingBy = false;

  constructor(connection: ClientConnection, terms: Terms, session: LiveSession, sessions: Sessions) {
    this.connection = connection;
    this.terms = terms;
    this.session = session;
    this.sessions = sessions;
  }

  get publishing(): Publishing {
    return (this.#publishing ??= new Publishing(this));
  }

  get acknowledgements(): Acknowledgements {
    return (this.#acknowledgements ??= new Acknowledgements(
      this.connection,
      this.terms.version,
      this.session,
      () => {
        const store = this.session.isDurable ? this.#packetIdStore() : undefined;
        return new PacketIds(store, this.#storedPacketIds);
      },
    ));
  }

  /** For a session that is resumed, before any other packet is handled. */
  async loadPacketIds(): Promise<void> {
    const { access, queueName } = this.session;
    this.#storedPacketIds = await this.sessions.owners.ask(access.vhost.name, queueName, 'loadPacketIds');
  }

  /** Goes on from where the session's last connection left off. */
  async begin(): Promise<void> {
    if (this.#storedPacketIds !== undefined) this.#deliveries().resendReleases();
    await this.consume();
  }

  /** Brings the consumers into line with the session's subscriptions. */
  async consume(): Promise<void> {
    const { access, queue, subscriptions } = this.session;
    // A user who may not read the session's queue can still publish, and have shared subscriptions.
    const isReadable = queue !== undefined && access.rights.allows('read', 'queue', queue.name);
    if (isReadable && this.#queue === undefined && !this.connection.hasBegunClosing) {
      this.#queue = queue;
      this.#isStandingBy = queue.standBy(this);
      if (!this.#isStandingBy) await this.#attach(queue);
    }
    if (this.deliveries !== undefined || subscriptions.some(({ isShared }) => isShared))
      await this.#deliveries().followShares();
  }

  onNeeded(): void {
    if (!this.#isStandingBy) return;
    this.#isStandingBy = false;
    this.#attach(this.#queue!).catch(this.connection.fail);
  }

  /** Handles a PUBACK, PUBREC, PUBREL or PUBCOMP. */
  acknowledge(type: number, bytes: Buffer, start: number, end: number): void {
    if (type !== Packet.pubrel && (type & 0x0f) !== 0)
      throw new MalformedError('an acknowledgement has flags');
    if (end - start < 2 || type === (Packet.pubrel & 0xf0))
      throw new MalformedError('an acknowledgement is not whole');
    const packetId = getU16(bytes, start);
    if (packetId === 0) throw protocolError('a packet identifier is 0');
    const reason =
      end - start === 2
        ? Reason.success
        : readOutcome(new PacketReader(bytes, start + 2, end), this.terms.version, 'ack').reason;
    if (type === Packet.pubrel) this.acknowledgements.completeRelease(packetId);
    else this.#deliveries().settle(type, packetId, reason);
  }

  endOfInput(): void {
    this.#acknowledgements?.flush();
  }

  release(): void {
    if (this.#isStandingBy) this.#queue!.standDown(this);
    this.#isStandingBy = false;
    const saved = this.#acknowledgements?.close();
    const returned = this.deliveries?.release(saved);
    this.sessions.release(this.session, returned ?? saved);
  }

  describe(): Pick<ConnectionDetails, 'mechanism' | 'heartbeatSeconds' | 'clientProperties' | 'channels'> {
    const { mechanism, keepAliveSeconds, version, receiveMaximum } = this.terms;
    const channel: ChannelInfo = {
      number: 0,
      isConfirming: true,
      isTransactional: false,
      prefetch: receiveMaximum,
      sharedPrefetch: 0,
      unacked: this.deliveries?.unacked ?? 0,
      unconfirmed: this.#acknowledgements?.unsent ?? 0,
      uncommitted: 0,
      hasPublished: this.#publishing !== undefined,
      consumers: [
        ...(this.#isStandingBy ? [this.#standbyInfo()] : []),
        ...(this.deliveries?.consumers ?? []),
      ],
    };
    const clientProperties = { client_id: this.session.clientId, protocol_version: VERSION_NAMES[version] };
    return { mechanism, heartbeatSeconds: keepAliveSeconds, clientProperties, channels: [channel] };
  }

  #deliveries(): Deliveries {
    return (this.deliveries ??= new Deliveries(this));
  }

  /** Rejects if the user has lost a right since subscribing. */
  async #attach(queue: Queue): Promise<void> {
    await this.#deliveries().consumeOwn(queue);
  }

  #standbyInfo(): ConsumerInfo {
    const request = Deliveries.requestFor(this.session);
    const consumer = { ...request, unacked: 0, isActive: true, takesTurns: false };
    return { queue: this.#queue!, consumer, arguments: EMPTY_TABLE, timeoutMs: Infinity };
  }

  #packetIdStore(): PacketIdStore {
    const { session, sessions } = this;
    return {
      get isHere() {
        return session.queue?.isHere === true;
      },
      storeHere: (note, acks) => storePacketIds(session.queue!, note, acks),
      store: (note, acks) =>
        sessions.owners.ask(session.access.vhost.name, session.queueName, 'storePacketIds', note, acks),
    };
  }
}
