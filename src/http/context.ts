import type { HttpBindings } from '@hono/node-server';
import type { User } from '../broker/access/users.ts';
import type { Broker } from '../broker/broker.ts';

/** What the routes need of the server. */
export interface HttpContext {
  readonly broker: Broker;
  /** The address that the doors listen on. */
  readonly host: string;
  readonly advertisedHost: string | undefined;
  readonly isSecure: boolean;
  readonly maxMessageSize: number;
  readonly memoryLimit: number;
  readonly diskFreeLimit: number;
  /** Where each door listens. */
  readonly ports: () => { readonly amqp: number; readonly pulsar: number; readonly http: number };
}

export interface Env {
  Bindings: HttpBindings;
  Variables: { user: User };
}
