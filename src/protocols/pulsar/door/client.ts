import type { Right } from '../../../broker/access/permissions.ts';
import { hasRole } from '../../../broker/access/users.ts';
import type { Broker } from '../../../broker/broker.ts';
import { actorOf } from '../../../broker/connections.ts';
import type { Action, Fields } from '../../../broker/events/actions.ts';
import type { Session } from '../../../broker/session.ts';
import type { Schema } from '../../../broker/topics/schemas.ts';
import { noSuchTopic, type TopicName } from '../../../broker/topics/topic-name.ts';
import type { ClientDetails, Topic } from '../../../broker/topics/topic.ts';
import { checkStreamName } from '../../../broker/topics/topics.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { NO_BYTES, putU32 } from '../../../support/bytes/bytes.ts';
import { wallTime } from '../../../support/clock.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { type CommandName, encodeCommand, type NewBody } from '../codec/commands.ts';
import { LONGEST_NAME } from '../codec/names.ts';
import { type KeyValue, recordOf } from '../codec/protobuf.ts';
import { checkFirstSchema, checkSchema } from '../schemas/registry.ts';
import type { SchemaRole } from '../schemas/schema-rules.ts';
import { checkMayCreate } from '../topics/first-use.ts';
import { topicNameIn } from '../topics/lookup.ts';
import { unsupported } from './errors.ts';

/** The request id of a command that the broker sends unasked. */
export const UNASKED = -1;
const MOST_PROPERTY_CHARACTERS = 4096;

/** What a connection's producers and consumers share: who the client is, what it may do, and how to answer it. */
export class Client {
  readonly connection: ClientConnection;
  readonly broker: Broker;
  readonly outbox: Outbox;
  readonly version: string;
  /** Covers what must be durable before the replies of `sendWhenDurable`. */
  readonly receipt = new Receipt();
  /** Counts the work of acks that can cost far more than their size. */
  readonly pacer: Pacer;
  readonly #sessionsByVhost = new Map<string, Session>();
  readonly #replies: ConfirmQueue;
  #batch = new ByteWriter();

  constructor(connection: ClientConnection, version: string) {
    this.connection = connection;
    this.broker = connection.broker;
    this.outbox = connection.transport.outbox;
    this.version = version;
    this.pacer = new Pacer(this.broker.clock);
    this.#replies = new ConfirmQueue(this.outbox, connection.fail);
  }

  /** The details of a producer or consumer that has these properties. */
  detailsWith(properties: readonly KeyValue[]): ClientDetails {
    const size = properties.reduce((sum, { key, value }) => sum + 1 + key.length + value.length, 0);
    if (size > MOST_PROPERTY_CHARACTERS)
      throw unsupported(
        `over ${MOST_PROPERTY_CHARACTERS} characters of properties on a producer or consumer`,
      );
    const connectedSince = new Date(wallTime(this.broker.clock)).toISOString();
    return {
      address: this.connection.transport.remote,
      clientVersion: this.version,
      connectedSince,
      metadata: recordOf(properties),
    };
  }

  topicName(text: string): TopicName {
    return topicNameIn(this.broker, text);
  }

  /** Whether the namespace is missing, and this user's first use would make it. */
  isYetToBeMade(vhost: string): boolean {
    const { broker, principal } = this.connection;
    return !broker.vhosts.has(vhost) && hasRole(principal, 'administrator') && principal.mayEnterNew(vhost);
  }

  /** An administrator makes a namespace by producing, consuming or watching there. */
  async makeOnFirstUse(vhost: string): Promise<void> {
    const { broker, principal } = this.connection;
    const isWanted = (): boolean => this.isYetToBeMade(vhost) && this.connection.state === 'open';
    if (!isWanted()) return;
    await broker.cluster.edit(() => {
      if (!isWanted()) return;
      broker.addVirtualHost(vhost, principal.user);
      broker.events.record(actorOf(this.connection), {
        action: 'vhost.set',
        fields: { name: vhost, new: true },
      });
    });
    await broker.synced();
  }

  session(vhost: string): Session {
    const { broker, principal } = this.connection;
    let session = this.#sessionsByVhost.get(vhost);
    if (session !== undefined) return session;
    if (this.connection.state !== 'open') throw new RefusedError('unavailable', 'the connection is closing');
    if (!broker.vhosts.has(vhost))
      throw new RefusedError(
        'access-refused',
        `there is no namespace ${vhost}, and user '${principal.name}' may not make one`,
      );
    this.#sessionsByVhost.set(vhost, (session = broker.openSession(principal, vhost, this.connection)));
    session.admitted?.catch(() => {
      this.#sessionsByVhost.delete(vhost);
      this.connection.sessions.delete(session);
      session.close();
    });
    return session;
  }

  /** As `session`, for a producer, consumer or watch: those wait until the whole cluster has room for the session. */
  async admittedSession(vhost: string): Promise<Session> {
    await this.session(vhost).admitted;
    return this.session(vhost);
  }

  /** Throws unless the user has the given right to the topic. With no right given, any right will do. */
  authorize(name: TopicName, right?: Right): Session {
    const session = this.session(name.vhost);
    session.checkTopic(name, right);
    return session;
  }

  /** As `authorize`, for a request that makes nothing, and so finds no topic in a missing namespace. */
  authorizeExisting(name: TopicName, right?: Right): Session {
    if (this.isYetToBeMade(name.vhost)) throw noSuchTopic(name);
    return this.authorize(name, right);
  }

  /**
   * The topic that a producer or consumer asks for, which is made on first use if the user has the right. Neither
   * a topic nor a namespace is made for a client whose rights or schema are refused.
   */
  async topic(
    name: TopicName,
    role: SchemaRole,
    schema: Schema | undefined,
    rights: readonly Right[],
  ): Promise<Topic> {
    if (this.isYetToBeMade(name.vhost)) {
      checkStreamName(name);
      if (schema !== undefined) await checkFirstSchema(name, schema);
      await this.makeOnFirstUse(name.vhost);
    }
    const { topics } = (await this.admittedSession(name.vhost)).vhost;
    for (const right of rights) this.authorize(name, right);
    if (topics.find(name) === undefined) checkMayCreate(this.session(name.vhost), name);
    if (schema !== undefined) await checkSchema(topics.schemas, name, schema, role);
    const found = topics.find(name);
    if (found !== undefined) return found;
    checkMayCreate(this.session(name.vhost), name);
    return topics.ensure(name, () => this.record('topic.create', name));
  }

  /** Records a change to a topic. Await the result before answering. */
  record(
    action: Action,
    name: TopicName,
    more?: Fields,
    isTemporary = !name.isPersistent,
  ): Promise<unknown> | undefined {
    const { events } = this.broker;
    const fields = { ...more, vhost: name.vhost, name: name.stream };
    events.record(actorOf(this.connection), { action, fields, isTemporary });
    return events.trail?.synced();
  }

  /** A frame is its size, the command's size, the command and, for a message, `entry[start, end)`. */
  send<Name extends CommandName>(
    name: Name,
    body: NewBody<Name>,
    entry = NO_BYTES,
    start = 0,
    end = entry.length,
  ): void {
    if (name === 'message') this.outbox.needsLease = true;
    sendCommand(this.outbox, encodeCommand(name, body), entry, start, end);
  }

  /** These replies keep their order, which clients insist on for each producer. */
  sendWhenDurable<Name extends CommandName>(name: Name, body: NewBody<Name>): void {
    const command = encodeCommand(name, body);
    this.#batch.u32(4 + command.length).longBytes(command);
  }

  /** No more commands follow in this turn. */
  endOfInput(): void {
    if (this.#batch.length === 0) return;
    const frames = this.#batch.view();
    this.#batch = new ByteWriter();
    this.#replies.add(this.receipt, () => this.outbox.write(frames));
  }

  release(): void {
    this.#replies.clear();
  }
}

/** For the names of producers, consumers and subscriptions. */
export function checkNames(...names: (string | undefined)[]): void {
  if (names.some((name = '') => name.length > LONGEST_NAME))
    throw unsupported(`names of over ${LONGEST_NAME} characters`);
  // The broker's own cursors and notes on a log have such names.
  if (names.some((name) => name?.startsWith('\x01'))) throw unsupported('names that begin with U+0001');
}

export function sendCommand(outbox: Outbox, command: Buffer, entry = NO_BYTES, start = 0, end = 0): void {
  const size = 4 + command.length + end - start;
  const out = outbox.reserve(8 + command.length);
  const at = putU32(out, putU32(out, outbox.position, size), command.length);
  out.set(command, at);
  outbox.position = at + command.length;
  outbox.writeRange(entry, start, end);
}
