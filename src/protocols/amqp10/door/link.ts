import { requestOperation } from '../../../broker/events/actions.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { generateName } from '../../../broker/session.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { REPLY_TO } from '../../shared/direct-reply.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { encode, type Fields, required } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import { queueAddress } from '../format/addresses.ts';
import type { ConnectionContext, SessionContext } from './context.ts';
import { Amqp10Error } from './errors.ts';

const TEMPORARY_QUEUE = 'temporary-queue';
const REPLY_QUEUE = 'rabbitmq:volatile-queue';

/** The broker's end of a link. It has the same handle as the client's end. */
export abstract class Link {
  /** A link is `ended` from when the broker has let go of it until the client's detach. */
  state: 'attaching' | 'attached' | 'ended' = 'attaching';
  readonly name: string;
  readonly handle: number;
  protected readonly request: Fields<'attach'>;
  protected readonly session: SessionContext;
  protected readonly context: ConnectionContext;
  #isAnswered = false;
  #isDetachOwed = true;
  /** The queue that was made for a dynamic terminus, and ends with the link. */
  #ownQueue: Queue | undefined;

  constructor(session: SessionContext, request: Fields<'attach'>) {
    this.session = session;
    this.context = session.context;
    this.request = request;
    this.name = required(request.name, 'name');
    this.handle = required(request.handle, 'handle');
  }

  /** Carries out the client's attach, and calls `answer`. It refuses the link by rejecting. */
  protected abstract open(): Promise<void>;
  abstract takeFlow(fields: ListReader): void;
  /** The session can send again, or an alarm has begun or ended. */
  abstract wake(): void;
  /** Lets go of all that the link holds. With `isFailure`, unsettled messages count toward their delivery limit. */
  protected abstract letGo(isFailure: boolean): void;

  /** Never rejects. */
  async attach(): Promise<void> {
    try {
      if (this.request.unsettled?.asEntries()?.length)
        throw new Amqp10Error('not-implemented', 'a link cannot be resumed');
      await this.open();
    } catch (error) {
      this.fail(error);
    }
  }

  /** Ends the link, or more if that is the error's scope. */
  fail(cause: unknown): void {
    if (this.state === 'ended') return;
    const { host, connection } = this.context;
    const error = Amqp10Error.from(cause);
    if (error.scope !== 'link') return this.session.fail(cause);
    host.events.recordRefusal(
      requestOperation(this.request.isReceiver ? 'attach receiver' : 'attach sender'),
      cause,
    );
    connection.logger.info({ link: this.name, reply: error.message }, 'detaching a link');
    if (!this.#isAnswered)
      this.#sendAttach(this.request.isReceiver ? { source: undefined } : { target: undefined });
    this.release(!error.isBrokersFault);
    this.afterConfirms(() => this.#sendDetach({ closed: true, error: error.toValue() }));
  }

  takeDetach({ closed }: Fields<'detach'>): void {
    this.release(true);
    this.#sendDetach({ closed });
    this.silence();
  }

  release(isFailure: boolean): void {
    if (this.state === 'ended') return;
    this.state = 'ended';
    this.letGo(isFailure);
    if (this.#ownQueue !== undefined) this.#removeOwnQueue(this.#ownQueue);
  }

  /** Nothing more is sent for the link, since its handle may soon be another link's. */
  silence(): void {
    this.#isDetachOwed = false;
  }

  protected afterConfirms(send: () => void): void {
    send();
  }

  /** Returns false if the link has ended while it was being opened. */
  protected answer(fields: Fields<'attach'>): boolean {
    if (this.state === 'ended') return false;
    this.state = 'attached';
    this.#sendAttach(fields);
    return true;
  }

  /** Makes the queue for a dynamic terminus, and resolves with the terminus to answer with. */
  protected async createNode(capabilities: Value | undefined): Promise<[Queue, Fields<'target'>]> {
    const { host } = this.context;
    const wanted = capabilities?.asSymbols() ?? [];
    const isForReplies = this.request.isReceiver === true && wanted.includes(REPLY_QUEUE);
    if (!isForReplies && !wanted.includes(TEMPORARY_QUEUE))
      throw new Amqp10Error(
        'not-implemented',
        `a dynamic terminus needs the capability '${TEMPORARY_QUEUE}'`,
      );
    const definition = {
      name: '',
      durable: false,
      exclusive: true,
      autoDelete: false,
      arguments: EMPTY_TABLE,
    };
    const queue = await (isForReplies
      ? host.declareTemporaryQueue(generateName(`${REPLY_TO}.`))
      : host.declareQueue(definition, 'amq.dyn-'));
    if (this.state === 'ended') this.#removeOwnQueue(queue);
    else this.#ownQueue = queue;
    // A message for the queue may be published on any node as soon as the client has been answered.
    await host.vhost.syncedFor(queue);
    const terminus = {
      address: queueAddress(queue.name),
      durable: 0,
      expiryPolicy: 'link-detach',
      timeout: 0,
      dynamic: true,
      dynamicNodeProperties: Value.record({
        'lifetime-policy': encode('deleteOnClose'),
        'supported-dist-modes': Value.symbols(['move']),
      }),
      capabilities: Value.symbols([isForReplies ? REPLY_QUEUE : TEMPORARY_QUEUE]),
    };
    return [queue, terminus];
  }

  #removeOwnQueue(queue: Queue): void {
    const { vhost, events } = this.context.host;
    vhost.removeQueueSoon(queue, undefined, events.actor);
  }

  /** What `fields` leave out is as the client asked. */
  #sendAttach(fields: Fields<'attach'>): void {
    const { isReceiver, sendSettleMode, receiveSettleMode, source, target } = this.request;
    this.#isAnswered = true;
    this.session.writer.frame('attach', {
      name: this.name,
      handle: this.handle,
      isReceiver: !isReceiver,
      initialDeliveryCount: isReceiver ? 0 : undefined,
      sendSettleMode,
      receiveSettleMode,
      source,
      target,
      ...fields,
    });
  }

  #sendDetach(fields: Fields<'detach'>): void {
    if (this.#isDetachOwed) this.session.writer.frame('detach', { handle: this.handle, ...fields });
    this.#isDetachOwed = false;
  }
}
