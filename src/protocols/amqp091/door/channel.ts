import type { ChannelInfo } from '../../../broker/connections.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { generateName } from '../../../broker/session.ts';
import type { Exchange } from '../../../broker/topology/exchange.ts';
import type { Receipt } from '../../../storage/log/destination.ts';
import { readU64, wordsOf } from '../../../support/bytes/bytes.ts';
import type { Verdict } from '../../shared/client-consumer.ts';
import { REPLY_TO } from '../../shared/direct-reply.ts';
import { Transaction } from '../../shared/transaction.ts';
import type { FrameReader } from '../codec/frame-reader.ts';
import { BODY_FRAME, HEADER_FRAME, METHOD_FRAME } from '../codec/frames.ts';
import {
  type Arguments,
  decodeMethod,
  type Method,
  methodId,
  type MethodName,
  methodNameOf,
} from '../codec/methods.ts';
import type { AmqpMessage } from '../format/amqp-message.ts';
import { Property } from '../format/properties.ts';
import { Confirms } from './confirms.ts';
import type { ConnectionContext } from './context.ts';
import { Deliveries } from './deliveries.ts';
import { DirectReply } from './direct-reply.ts';
import { AmqpError } from './errors.ts';
import { IncomingPublish } from './incoming.ts';
import { type TopologyMethod, TopologyMethods } from './topology-methods.ts';

export const PUBLISH = methodId('basic.publish');
const ACK = methodId('basic.ack');
const ACK_SIZE = 13;
const COMMIT = methodId('tx.commit');
const CLOSE = methodId('channel.close');
const CLOSE_OK = methodId('channel.close-ok');

const OUT_OF_ORDER: Record<number, string> = {
  [METHOD_FRAME]: 'expected method frame, got non method frame instead',
  [HEADER_FRAME]: 'expected content header for class 60, got non content header frame instead',
  [BODY_FRAME]: 'expected content body, got non content body frame instead',
};

/** Reads one channel's frames, and passes each method to the part that carries it out. */
export class Channel {
  readonly deliveries: Deliveries;
  /** `closing` while the channel waits for the client to answer the broker's close. */
  state: 'open' | 'closing' | 'closed' = 'open';
  readonly #context: ConnectionContext;
  readonly #number: number;
  readonly #incoming: IncomingPublish;
  readonly #topology: TopologyMethods;
  readonly #reply: DirectReply;
  #confirms: Confirms | undefined;
  #transaction: Transaction<AmqpMessage> | undefined;
  /** The commit under way, which the channel's later methods wait for. */
  #committing: Promise<void> | undefined;
  /** The method being handled, which an error names. */
  #methodId = 0;
  #hasPublished = false;

  constructor(context: ConnectionContext, number: number) {
    this.#context = context;
    this.#number = number;
    this.deliveries = new Deliveries(context, number, (error) => this.#fail(error, 0));
    this.#incoming = new IncomingPublish(context);
    this.#topology = new TopologyMethods(context.session);
    this.#reply = new DirectReply(context.session);
  }

  get isAwaitingConfirm(): boolean {
    return (
      this.state === 'open' && (this.#committing !== undefined || (this.#confirms?.unconfirmed ?? 0) > 0)
    );
  }

  /** Never throws or rejects. The next frame must wait for any promise that this returns. */
  takeFrame(frame: FrameReader): Promise<void> | void {
    try {
      if (this.state !== 'open') return this.#takeWhileClosing(frame);
      return this.#take(frame)?.catch(this.#failMethod);
    } catch (error) {
      return this.#failMethod(error);
    }
  }

  /** No more frames follow in this turn. */
  endOfInput(): void {
    this.#confirms?.endBatch();
    this.#incoming.endOfInput();
  }

  /** Lets go of all that the channel holds. Unacked messages count as failed, unless the client is not to blame. */
  release(verdict: 'requeue' | 'fail'): void {
    this.state = 'closed';
    this.#incoming.content.dropParts();
    this.#confirms?.close();
    this.#transaction?.rollBack();
    this.deliveries.close(verdict);
  }

  describe(): ChannelInfo {
    return {
      number: this.#number,
      isConfirming: this.#confirms !== undefined,
      isTransactional: this.#transaction !== undefined,
      unconfirmed: this.#confirms?.unconfirmed ?? 0,
      uncommitted: this.#transaction?.size ?? 0,
      uncommittedAcks: this.#transaction?.answerCount ?? 0,
      hasPublished: this.#hasPublished,
      ...this.deliveries.describe(),
    };
  }

  #take(frame: FrameReader): Promise<void> | void {
    const { type, bytes, start, end } = frame;
    const incoming = this.#incoming;
    const { content } = incoming;
    if (type !== content.expected) {
      this.#methodId = content.expected === METHOD_FRAME ? 0 : PUBLISH;
      throw new AmqpError('UNEXPECTED_FRAME', OUT_OF_ORDER[content.expected]);
    }
    if (content.take(frame)) return content.expected === METHOD_FRAME ? this.#publish() : undefined;
    const id = (this.#methodId = frame.methodId);
    if (id === PUBLISH) incoming.takeMethod(bytes, start, end);
    else if (id === ACK && end - start === ACK_SIZE)
      this.#answer(readU64(wordsOf(bytes), start + 4), (bytes[end - 1] & 1) !== 0, 'ack');
    else return this.#handle(decodeMethod(bytes, start, end));
  }

  #handle(method: Method): Promise<void> | void {
    if (this.#committing !== undefined)
      return this.#committing.then(() => (this.state === 'open' ? this.#handle(method) : undefined));
    switch (method.name) {
      case 'basic.nack':
        return this.#answer(method.deliveryTag, method.multiple, method.requeue ? 'requeue' : 'reject');
      case 'basic.reject':
        return this.#answer(method.deliveryTag, false, method.requeue ? 'fail' : 'reject');
      case 'basic.get':
        return this.deliveries.get(this.#topology.queue(method.queue, 'read'), method.noAck);
      case 'basic.consume':
        return this.#consume(method);
      case 'basic.cancel':
        return this.#cancel(method);
      case 'basic.qos':
        if (method.prefetchSize !== 0)
          throw new AmqpError('NOT_IMPLEMENTED', `prefetch_size!=0 (${method.prefetchSize})`);
        this.deliveries.setPrefetch(method.prefetchCount, method.global);
        return this.#send('basic.qos-ok');
      case 'basic.recover':
      case 'basic.recover-async':
        if (!method.requeue) throw new AmqpError('NOT_IMPLEMENTED', 'requeue=false');
        this.deliveries.answer(0, true, 'requeue');
        return method.name === 'basic.recover' ? this.#send('basic.recover-ok') : undefined;

      case 'exchange.declare':
      case 'exchange.delete':
      case 'exchange.bind':
      case 'exchange.unbind':
      case 'queue.declare':
      case 'queue.delete':
      case 'queue.bind':
      case 'queue.unbind':
      case 'queue.purge':
        return this.#changeTopology(method);

      case 'confirm.select':
      case 'confirm.select-resends':
        if (this.#transaction)
          throw new AmqpError('PRECONDITION_FAILED', 'cannot switch from tx to confirm mode');
        this.#confirms ??= new Confirms(this.#context, this.#number, method.name !== 'confirm.select');
        return 'noWait' in method && method.noWait ? undefined : this.#send('confirm.select-ok');
      case 'confirm.resend':
        if (!this.#confirms) throw new AmqpError('PRECONDITION_FAILED', 'channel is not in confirm mode');
        return this.#confirms.expectResend(method.deliveryTag);
      case 'tx.select':
        if (this.#confirms)
          throw new AmqpError('PRECONDITION_FAILED', 'cannot switch from confirm to tx mode');
        this.#transaction ??= new Transaction(this.#context, this.deliveries);
        return this.#send('tx.select-ok');
      case 'tx.commit':
        return this.#beginCommit();
      case 'tx.rollback':
        this.#openTransaction().rollBack();
        return this.#send('tx.rollback-ok');

      case 'channel.close':
        this.#send('channel.close-ok');
        return this.release('fail');
      case 'channel.flow':
        if (!method.active) throw new AmqpError('NOT_IMPLEMENTED', 'active=false');
        return this.#send('channel.flow-ok', { active: true });
      case 'channel.open':
        throw new AmqpError('CHANNEL_ERROR', "second 'channel.open' seen");
      case 'access.request':
        return this.#send('access.request-ok', { ticket: 1 });
      // Some clients answer a cancel notice, though the notice asks for no answer.
      case 'basic.cancel-ok':
      case 'channel.flow-ok':
        return undefined;
      default:
        throw new AmqpError('COMMAND_INVALID', `unexpected method ${method.name} on channel ${this.#number}`);
    }
  }

  #publish(): void {
    const incoming = this.#incoming;
    let { message } = incoming;
    const exchange = this.#context.session.publisher.admit(message);
    this.#hasPublished = true;
    if (message.properties.has(Property.replyTo)) message = this.#reply.address(message);
    if (this.#transaction !== undefined)
      return this.#transaction.addPublish(exchange, message.copy().ownBytes(), incoming.isMandatory);
    this.#route(exchange, message, incoming.isMandatory, this.#confirms?.receipt);
    this.#confirms?.count();
  }

  #route(exchange: Exchange, message: AmqpMessage, isMandatory: boolean, receipt: Receipt | undefined): void {
    const outcome = this.#context.session.publisher.route(
      exchange,
      message,
      isMandatory,
      receipt,
      this.#number,
    );
    if (isMandatory && outcome === 'unroutable') this.#context.sender.returnUnroutable(this.#number, message);
  }

  #answer(tag: number, multiple: boolean, verdict: Verdict): void {
    if (this.#transaction !== undefined) this.#answerAtCommit(tag, multiple, verdict);
    else this.deliveries.answer(tag, multiple, verdict);
  }

  #answerAtCommit(tag: number, multiple: boolean, verdict: Verdict): void {
    this.deliveries.unacked.take(tag, multiple, (holder, offset, ownTag, dueAt) =>
      this.#transaction!.addAnswer({ tag: ownTag, holder, offset, dueAt }, verdict),
    );
  }

  async #consume(method: Method<'basic.consume'>): Promise<void> {
    const tag = method.consumerTag || generateName('amq.ctag-');
    this.deliveries.checkTagIsFree(tag);
    const consume = (queue: Queue): Promise<void> =>
      this.deliveries.consume(queue, { ...method, consumerTag: tag }, () => {
        if (!method.noWait) this.#send('basic.consume-ok', { consumerTag: tag });
      });
    if (method.queue === REPLY_TO) await this.#reply.open(method.noAck, consume);
    else await consume(this.#topology.queue(method.queue, 'read'));
  }

  /** The answer waits for any deletion of the queue that the cancel has caused. */
  async #cancel({ consumerTag, noWait }: Method<'basic.cancel'>): Promise<void> {
    const queue = this.deliveries.cancel(consumerTag);
    if (noWait) return;
    if (queue?.definition.autoDelete) await this.#context.session.vhost.synced();
    this.#send('basic.cancel-ok', { consumerTag });
  }

  async #changeTopology(method: TopologyMethod): Promise<void> {
    const { vhost } = this.#context.session;
    const [name, values, subject] = await this.#topology.handle(method);
    if ('noWait' in method && method.noWait) return;
    await (subject === undefined ? vhost.synced() : vhost.syncedFor(subject));
    this.#send(name, values);
  }

  /** The connection reads on meanwhile, so that the commits of its channels share a sync. */
  #beginCommit(): void {
    this.#committing = this.#openTransaction()
      .commit(({ exchange, message, isMandatory }, receipt) => {
        message.arrivedAt = this.#context.now;
        this.#route(exchange, message, isMandatory, receipt);
      })
      // As with a confirm, waiting for the lease in the outbox would hold up `connection.blocked`.
      .then(() => this.#context.sender.outbox.lease?.leaseRenewal)
      .then(() => this.#send('tx.commit-ok'))
      .catch((error: unknown) => this.#fail(error, COMMIT))
      .finally(() => (this.#committing = undefined));
  }

  #openTransaction(): Transaction<AmqpMessage> {
    if (this.#transaction === undefined)
      throw new AmqpError('PRECONDITION_FAILED', 'channel is not transactional');
    return this.#transaction;
  }

  #send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    if (this.state === 'open') this.#context.sender.method(this.#number, name, values);
  }

  #takeWhileClosing({ methodId: id }: FrameReader): void {
    if (id === CLOSE) this.#context.sender.method(this.#number, 'channel.close-ok');
    else if (id === CLOSE_OK) this.state = 'closed';
  }

  /** A closure in `takeFrame` itself would cost an allocation for each frame. */
  readonly #failMethod = (error: unknown): void => this.#fail(error, this.#methodId);

  #fail(cause: unknown, failedMethod: number): void {
    this.#context.session.events.recordRefusal(
      requestOperation(methodNameOf(failedMethod) ?? 'basic.consume'),
      cause,
    );
    const error = AmqpError.from(cause);
    if (!error.endsOnlyChannel) return this.#context.fail(error, failedMethod);
    if (this.state !== 'open') return;
    this.#context.logger.info({ channel: this.#number, reply: error.message }, 'closing a channel');
    this.#send('channel.close', error.closeArguments(failedMethod));
    this.release('fail');
    this.state = 'closing';
  }
}
