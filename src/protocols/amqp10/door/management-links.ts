// Management over AMQP: a pair of links of one name, which carry HTTP requests and their replies as messages.
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { type Fields, SettleMode } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import { PropertyField, Sections } from '../format/sections.ts';
import type { SessionContext } from './context.ts';
import { Amqp10Error } from './errors.ts';
import { IncomingLink } from './incoming-link.ts';
import { carryOut, type Reply } from './management.ts';
import { OutgoingLink } from './outgoing-link.ts';

export const LARGEST_REQUEST = 256 << 10;
/** Also the most replies that may wait for the client's credit. */
const REQUEST_CREDIT = 64;
const HTTP_VERSION = Value.record({ 'http:response': Value.string('1.1') }, 'string');
const NULL_BODY = Value.NULL.describedAs(Descriptor.value).encode();
const NO_HEAD = new ByteWriter();

/** The half of the pair that takes requests. The connection reads on only once a request has been carried out. */
export class RequestLink extends IncomingLink {
  readonly #findReplies: () => ReplyLink | undefined;

  constructor(session: SessionContext, request: Fields<'attach'>, findReplies: () => ReplyLink | undefined) {
    super(session, request);
    this.#findReplies = findReplies;
  }

  override checkSize(size: number): void {
    if (size > LARGEST_REQUEST)
      throw new Amqp10Error(
        'link:message-size-exceeded',
        `a request may have at most ${LARGEST_REQUEST} bytes`,
      );
  }

  onMessage(id: number, isSettled: boolean, bytes: Buffer, start: number, end: number): void {
    const replies = this.#findReplies();
    if (replies === undefined)
      throw new Amqp10Error(
        'precondition-failed',
        `no link named '${this.name}' is attached to take the reply`,
      );
    if (replies.available >= REQUEST_CREDIT)
      throw new Amqp10Error('resource-limit-exceeded', `${REQUEST_CREDIT} replies are waiting for credit`);
    const sections = new Sections();
    const copy = Buffer.from(bytes.subarray(start, end));
    // RabbitMQ's Python client writes a null body in place of the header, ahead of the properties.
    sections.point(
      copy,
      copy.subarray(0, NULL_BODY.length).equals(NULL_BODY) ? NULL_BODY.length : 0,
      copy.length,
    );
    if (sections.locate().fault !== undefined) throw sections.fault;
    const request = {
      method: sections.property(PropertyField.subject)?.asText() ?? '',
      target: sections.property(PropertyField.to)?.asText() ?? '',
      body: sections.bodyValue ?? Value.NULL,
    };
    const requestId = sections.property(PropertyField['message-id']);
    if (!isSettled) this.session.writer.accept(id, id);
    this.wake();
    const { connection, host } = this.context;
    const done = carryOut({ connection, host }, request, (reply) => replies.add(requestId, reply));
    connection.waitFor(done.catch((error: unknown) => this.session.fail(error)));
  }

  wake(): void {
    if (this.state === 'attached' && this.credit <= REQUEST_CREDIT / 2) this.grant(REQUEST_CREDIT);
  }

  protected async open(): Promise<void> {
    const { properties } = this.request;
    checkPaired(properties);
    this.answer({ properties, maxMessageSize: LARGEST_REQUEST });
    this.wake();
  }
}

export class ReplyLink extends OutgoingLink {
  readonly #waiting: Buffer[] = [];

  get available(): number {
    return this.#waiting.length;
  }

  add(requestId: Value | undefined, { status, body = Value.NULL }: Reply): void {
    const properties: (Value | undefined)[] = [];
    properties[PropertyField.subject] = Value.string(String(status));
    properties[PropertyField['correlation-id']] = requestId;
    const writer = new ByteWriter();
    Value.list(properties).describedAs(Descriptor.properties).writeTo(writer);
    HTTP_VERSION.describedAs(Descriptor.applicationProperties).writeTo(writer);
    body.describedAs(Descriptor.value).writeTo(writer);
    this.#waiting.push(writer.view());
    this.wake();
  }

  override wake(): void {
    super.wake();
    while (this.#waiting.length > 0 && this.hasRoom()) {
      const reply = this.#waiting.shift()!;
      this.session.writer.send(this.handle, true, NO_HEAD, reply, 0, reply.length);
      this.useCredit();
    }
    if (this.#waiting.length === 0) this.drained();
  }

  protected async open(): Promise<void> {
    const { properties } = this.request;
    checkPaired(properties);
    this.answer({ properties, sendSettleMode: SettleMode.settled });
  }

  protected onCredit(): void {
    this.wake();
  }
}

function checkPaired(properties: Value | undefined): void {
  if (properties?.asRecord()?.get('paired')?.asBoolean() !== true)
    throw new Amqp10Error('invalid-field', "a link to /management needs the property 'paired'");
}
