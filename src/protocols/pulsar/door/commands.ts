import type Long from 'long';
import type { ChannelInfo } from '../../../broker/connections.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { CommandBody, Command, CommandName, NewBody } from '../codec/commands.ts';
import type { Client } from './client.ts';
import { Consuming } from './consuming.ts';
import { describePartitions, listTopics, lookUp } from './discovery.ts';
import { errorFieldsOf, ServerError } from './errors.ts';
import { Producing } from './producing.ts';
import { getSchema, addSchema, schemaOf } from './schemas.ts';
import {
  asCoordinatorsRefusal,
  beginTransaction,
  checkCoordinator,
  endTransaction,
  enlistTopics,
  type WireTransaction,
} from './transactions.ts';
import { Watching } from './watching.ts';

const LOOKUP_FAILED = 2;
/** How many lookups and requests to the coordinator may wait while a connection's later commands go ahead. */
const MOST_WAITING_REQUESTS = 100;

/** Carries out the commands of a client that has connected. */
export class Commands {
  readonly producing: Producing;
  readonly consuming: Consuming;
  readonly watching: Watching;
  readonly client: Client;
  #waitingRequests = 0;
  /** The command being handled, which the record of a refusal names. */
  #command: CommandName = 'connect';

  constructor(client: Client) {
    this.client = client;
    this.producing = new Producing(client);
    this.consuming = new Consuming(client);
    this.watching = new Watching(client);
  }

  /** Takes any command but `send`. The next command must wait for a returned promise. An error ends the connection. */
  handle({ name, body }: Command): Promise<void> | void {
    const client = this.client;
    const { producing, consuming, watching } = this;
    this.#command = name;
    switch (name) {
      case 'ack':
        return consuming.ack(body);
      case 'flow':
        return consuming.flow(body);
      case 'redeliver':
        return consuming.redeliver(body);
      case 'ping':
        return client.send('pong', {});
      case 'pong':
        return undefined;

      case 'partitions':
        return this.#answer('partitionsAnswer', body, () => describePartitions(client, body), {
          hasFailed: true,
        });
      case 'lookup':
        return this.#lookUp(body);
      case 'topics':
        return this.#answer('topicsAnswer', body, () => listTopics(client, body));
      case 'watchTopics':
        return this.#answer('watchTopicsAnswer', body, () => watching.watch(body));
      case 'unwatchTopics':
        return this.#answer('success', body, () => watching.unwatch(body));
      case 'getSchema':
        return this.#answer('getSchemaAnswer', body, () => getSchema(client, body), {});
      case 'addSchema': {
        const register = (): Promise<Buffer> =>
          addSchema(client, client.topicName(body.topic), schemaOf(body.schema));
        return this.#answer('addSchemaAnswer', body, async () => ({ version: await register() }), {});
      }

      case 'producer':
        return producing.attach(body).catch((error: unknown) => {
          client.connection.recordRefusal(requestOperation(name), error);
          this.#refuse('error', body.requestId, error);
        });
      case 'closeProducer':
        return producing.detach(body);
      case 'subscribe':
        return this.#answer('success', body, () => consuming.subscribe(body));
      case 'seek':
        return this.#answer('success', body, () => consuming.seek(body));
      case 'lastId':
        return this.#answer('lastIdAnswer', body, () => consuming.lastId(body));
      case 'consumerStats':
        return this.#answer('consumerStatsAnswer', body, () => consuming.stats(body), {});
      case 'unsubscribe':
        return this.#answer('success', body, () => consuming.unsubscribe(body));
      case 'closeConsumer':
        return this.#answer('success', body, () => consuming.detach(body));

      case 'coordinator':
        return this.#answer('coordinatorAnswer', body, () => checkCoordinator(body), {});
      case 'newTransaction':
        return this.#coordinate('newTransactionAnswer', body, () => beginTransaction(client, body));
      case 'addPartition':
        return this.#coordinate('addPartitionAnswer', body, () =>
          enlistTopics(client, body, body.topics, 'write'),
        );
      case 'addSubscription': {
        const topics = body.subscriptions.map(({ topic }) => topic);
        return this.#coordinate('addSubscriptionAnswer', body, () =>
          enlistTopics(client, body, topics, 'read'),
        );
      }
      case 'endTransaction':
        return this.#coordinate('endTransactionAnswer', body, () => endTransaction(client, body));
      default:
        throw new MalformedError(`a client may not send ${name} here`);
    }
  }

  close(): void {
    this.producing.close();
    this.consuming.close();
    this.watching.close();
    this.client.release();
  }

  describe(): ChannelInfo {
    const consumers = this.consuming.describe();
    return {
      number: 0,
      isConfirming: true,
      isTransactional: false,
      prefetch: 0,
      sharedPrefetch: 0,
      unacked: consumers.reduce((count, { consumer }) => count + consumer.unacked, 0),
      unconfirmed: 0,
      uncommitted: 0,
      hasPublished: this.producing.isInUse,
      consumers,
    };
  }

  /** A lookup can wait long for a journal to open, so later commands go ahead meanwhile. */
  #lookUp(request: CommandBody<'lookup'>): Promise<void> | void {
    const client = this.client;
    const answered = this.#answer('lookupAnswer', request, () => lookUp(client, request), {
      outcome: LOOKUP_FAILED,
    });
    return this.#goAhead(answered);
  }

  /** Later commands go ahead, so that a connection's transactions share their syncs. Every answer repeats the id. */
  #coordinate(
    name: 'newTransactionAnswer' | 'addPartitionAnswer' | 'addSubscriptionAnswer' | 'endTransactionAnswer',
    request: WireTransaction & { readonly requestId: Long },
    work: () => Promise<NewBody<'newTransactionAnswer'> | void>,
  ): Promise<void> | void {
    const id = { leastBits: request.leastBits ?? 0, mostBits: request.mostBits ?? 0 };
    const answer = async (): Promise<NewBody<typeof name>> => {
      const fields = await work().catch((error: unknown) => Promise.reject(asCoordinatorsRefusal(error)));
      return { ...id, ...fields };
    };
    return this.#goAhead(this.#answer(name, request, answer, id));
  }

  #goAhead(answered: Promise<void>): Promise<void> | void {
    if (this.#waitingRequests >= MOST_WAITING_REQUESTS) return answered;
    this.#waitingRequests++;
    answered.then(() => this.#waitingRequests--, this.client.connection.fail);
  }

  /** `asFailure` is given for an answer that can carry an error itself, and holds the fields that mark a failure. */
  async #answer<Name extends CommandName>(
    name: Name,
    { requestId }: { readonly requestId: Long },
    work: () => NewBody<Name> | void | Promise<NewBody<Name> | void>,
    asFailure?: NewBody<Name>,
  ): Promise<void> {
    const command = this.#command;
    try {
      this.client.send<CommandName>(name, { ...((await work()) as object), requestId });
    } catch (error) {
      this.client.connection.recordRefusal(requestOperation(command), error);
      this.#refuse(asFailure === undefined ? 'error' : name, requestId, error, asFailure);
    }
  }

  #refuse(name: CommandName, requestId: Long, cause: unknown, marks?: object): void {
    const failure = errorFieldsOf(cause);
    const stack = cause instanceof Error ? cause.stack : undefined;
    if (failure.error === ServerError.unknown)
      this.client.broker.logger.error({ cause: stack }, 'a Pulsar request failed');
    this.client.send(name, { requestId, ...marks, ...failure });
  }
}
