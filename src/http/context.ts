import type { IncomingMessage, ServerResponse } from 'node:http';
import type { HttpBindings } from '@hono/node-server';
import type { Hono } from 'hono';
import type { Audit } from '../audit/audit.ts';
import type { ClientCertificate } from '../broker/access/client-certificate.ts';
import type { Login, Principal } from '../broker/access/principal.ts';
import type { Broker } from '../broker/broker.ts';
import type { LiveSettings } from '../broker/live-settings.ts';
import type { History } from '../insight/history.ts';
import type { Rates } from '../insight/rates.ts';
import type { Ends } from '../protocols/shared/addresses.ts';
import type { RequestAudit } from './audit/request-audit.ts';
import type { SideDoor } from './side-doors.ts';

/** What the routes need of the server. */
export interface HttpContext {
  readonly broker: Broker;
  readonly audit: Audit;
  readonly rates: Rates;
  readonly history: History;
  readonly advertisedHost: string | undefined;
  readonly maxMessageSize: number;
  /** Absent on a broker in memory. */
  readonly dataDir: string | undefined;
  readonly live: LiveSettings;
  /** Begins a planned stop. Absent on a broker that is embedded in another program. */
  readonly stopProcess: (() => void) | undefined;
  readonly protocols: readonly ServedProtocol[];
}

/** What the API shows of a protocol, and the routes that the protocol adds. */
export interface ServedProtocol {
  readonly name: string;
  readonly metricsLabel: string;
  readonly admin?: {
    /** These get the API's login, limits and edits. */
    readonly paths: readonly string[];
    readonly loadRoutes: () => Promise<(context: HttpContext) => Hono<Env>>;
  };
}

/** The client of a request. Behind a proxy, the request's own socket has only the proxy's address. */
export interface Peer extends Ends {
  readonly certificate: ClientCertificate | undefined;
  readonly sideDoor: SideDoor | undefined;
}

export type ServeHttp = (request: IncomingMessage, response: ServerResponse, peer: Peer) => void;

/** Runs the routes for a user who has logged in on the node that relayed the request. */
export type Serve = (request: Request, login: Login) => Response | Promise<Response>;

export interface Env {
  Bindings: HttpBindings & {
    readonly broker: Broker;
    readonly serve: Serve;
    readonly peer: Peer;
    /** Set on a request that another node has relayed. Such a request has no `peer`, `incoming` or `outgoing`. */
    readonly relayedFor?: Login;
  };
  Variables: { principal: Principal; audit: RequestAudit };
}
