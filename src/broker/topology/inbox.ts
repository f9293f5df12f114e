import type { Message } from '../../message/message.ts';
import { Route, type RouteTarget } from '../../routing/route.ts';
import type { LogHandle } from '../../storage/log/destination.ts';
import type { LogAddress } from '../cluster/journals.ts';
import type { HeldLabel } from '../held/held-log.ts';
import type { HeldMessages } from '../held/held-messages.ts';

let serials = 0;

/** A queue, an exchange, or whatever else a route can lead to. */
export abstract class RouteEndpoint implements RouteTarget {
  readonly serial = ++serials;
  readonly route: Route = new Route([this]);
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }
}

/** The length limit of a queue that refuses messages when it is full. */
export interface Guard {
  hasRoomFor(message: Message): boolean;
  /** Called for each message that the full queue turned away. */
  refuse(message: Message): void;
}

/** Where routing ends: a log, on this node or another. */
export abstract class Inbox extends RouteEndpoint {
  readonly address: LogAddress;
  readonly handle: LogHandle;
  guard: Guard | undefined;

  constructor(name: string, address: LogAddress, handle: LogHandle) {
    super(name);
    this.address = address;
    this.handle = handle;
  }

  hasRoomFor(message: Message): boolean {
    return this.guard?.hasRoomFor(message) ?? true;
  }

  /** Stricter than `hasRoomFor`: no limit may make room by dropping another message. A remote queue refuses later. */
  fitsWithoutLoss(message: Message): boolean {
    return this.hasRoomFor(message);
  }
}

/** Where a queue's lost bindings lead. It takes the messages whose route does not include the queue itself. */
export class MissedTarget extends RouteEndpoint {
  readonly queue: Inbox;
  readonly label: HeldLabel;
  readonly handle: LogHandle;
  /** The target that takes over for the keys that a rebind listed as dropped. On that target, this field is undefined. */
  readonly forListedKeys: MissedTarget | undefined;

  constructor(
    queue: Inbox,
    label: HeldLabel,
    held: Pick<HeldMessages, 'handleFor'>,
    forListedKeys?: MissedTarget,
  ) {
    super(queue.name);
    this.queue = queue;
    this.label = label;
    this.handle = held.handleFor(label);
    this.forListedKeys = forListedKeys;
  }
}
