import type { Broker } from '../broker/broker.ts';
import type { Session } from '../broker/session.ts';
import type { ClientDetails } from '../broker/topics/topic.ts';
import { Receipt } from '../storage/destination.ts';
import { ByteWriter } from '../support/byte-writer.ts';
import { copyBytes, NO_BYTES, putU32 } from '../support/bytes.ts';
import { InOrder } from '../support/in-order.ts';
import type { Line } from '../wire/line.ts';
import { type CommandName, encodeCommand, type NewBody } from '../wire/pulsar/commands.ts';

/** The request id of a command that the broker sends unasked. */
export const UNASKED = -1;

/** What a connection's producers and consumers share: who the client is, and how to answer it. */
export class Client {
  readonly broker: Broker;
  readonly line: Line;
  readonly user: string;
  /** Add to it what must be durable before the replies of `sendWhenDurable`. */
  readonly receipt = new Receipt();
  readonly fail: (error: unknown) => void;
  /** What the client says of its library. */
  version = '';
  readonly #sessions = new Map<string, Session>();
  readonly #replies: InOrder;
  #batch = new ByteWriter();

  constructor(broker: Broker, line: Line, user: string, fail: (error: unknown) => void) {
    this.broker = broker;
    this.line = line;
    this.user = user;
    this.fail = fail;
    this.#replies = new InOrder(fail);
  }

  get details(): ClientDetails {
    return { address: this.line.remote, clientVersion: this.version };
  }

  /** A namespace is made on first use. */
  session(vhost: string): Session {
    let session = this.#sessions.get(vhost);
    if (session === undefined) {
      if (!this.broker.vhosts.has(vhost)) this.broker.addVirtualHost(vhost);
      this.#sessions.set(vhost, (session = this.broker.openSession(this.user, vhost)));
    }
    return session;
  }

  /** A frame is its size, the command's size, the command and, for a message, `entry[start, end)`. */
  send<Name extends CommandName>(
    name: Name,
    body: NewBody<Name>,
    entry = NO_BYTES,
    start = 0,
    end = entry.length,
  ): void {
    sendCommand(this.line, encodeCommand(name, body), entry, start, end);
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
    this.#replies.add(this.receipt.take(), () => this.line.outbox.write(frames));
  }

  close(): void {
    this.#replies.clear();
    for (const session of this.#sessions.values()) session.close();
  }
}

export function sendCommand({ outbox }: Line, command: Buffer, entry = NO_BYTES, start = 0, end = 0): void {
  const size = 4 + command.length + end - start;
  const out = outbox.reserve(4 + size);
  const at = putU32(out, putU32(out, outbox.position, size), command.length);
  out.set(command, at);
  outbox.position = copyBytes(entry, start, end, out, at + command.length);
}
