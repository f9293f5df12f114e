import type { Message } from '../message/message.ts';
import { Route, type Target } from '../routing/route.ts';
import type { Outlet } from '../storage/destination.ts';
import type { LogAddress } from './cluster.ts';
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

/** Where routing ends: a log, on this node or another. */
export abstract class Inbox extends Endpoint {
  readonly address: LogAddress;
  readonly outlet: Outlet;
  guard: Guard | undefined;

  constructor(name: string, address: LogAddress, outlet: Outlet) {
    super(name);
    this.address = address;
    this.outlet = outlet;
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
  readonly outlet: Outlet;
  readonly waiver: Endpoint = new Waiver('');

  constructor(queue: Inbox, outlet: Outlet) {
    super(queue.name);
    this.queue = queue;
    this.outlet = outlet;
  }
}
