import type { Message } from '../message/message.ts';
import { Route, type Target } from '../routing/route.ts';
import type { Log } from '../storage/log.ts';
import type { Binding, Exchange } from './exchange.ts';

let serials = 0;

/** A queue, an exchange, or whatever else a route can lead to. */
export abstract class Endpoint implements Target {
  readonly serial = ++serials;
  readonly route: Route = new Route([this]);
  readonly name: string;
  /** The bindings that lead to it. */
  readonly incoming = new Set<Binding>();

  constructor(name: string) {
    this.name = name;
  }

  bindingsFrom(exchange: Exchange): Binding[] {
    return [...this.incoming].filter(({ source }) => source === exchange);
  }
}

/** A queue that can be full. */
export interface Guard {
  hasRoomFor(message: Message): boolean;
  /** Told of each message that it turned away. */
  refuse(message: Message): void;
}

/** Where routing ends: a log. */
export abstract class Inbox extends Endpoint {
  readonly log: Log;
  guard: Guard | undefined;

  constructor(name: string, log: Log) {
    super(name);
    this.log = log;
  }

  hasRoomFor(message: Message): boolean {
    return this.guard?.hasRoomFor(message) ?? true;
  }
}

/** A route that has it cancels its watcher. */
export class Waiver extends Endpoint {}

/** Where a queue's lost bindings lead. It takes what a route has for it, unless the route has the queue too. */
export class Watcher extends Endpoint {
  readonly queue: Inbox;
  readonly log: Log;
  readonly waiver: Endpoint = new Waiver('');

  constructor(queue: Inbox, log: Log) {
    super(queue.name);
    this.queue = queue;
    this.log = log;
  }
}
