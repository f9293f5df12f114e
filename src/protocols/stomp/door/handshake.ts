import { isIP } from 'node:net';
import { ANONYMOUS, type Credentials } from '../../../broker/access/authenticator.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import { generateName, type Session } from '../../../broker/session.ts';
import { RefusedError } from '../../../support/errors.ts';
import { VERSION } from '../../../support/version.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { hintFor } from '../../shared/sasl.ts';
import type { Head } from '../codec/frame-reader.ts';
import type { FrameWriter } from '../codec/frame-writer.ts';
import { type Headers, type Version, VERSIONS } from '../codec/versions.ts';
import { StompError } from './errors.ts';
import { invalidHeader } from './headers.ts';

const SHORTEST_HEARTBEAT_MS = 1000;
const LONGEST_TICK_MS = 60_000;

/** Answers a CONNECT, and keeps the values agreed. */
export class Handshake {
  readonly sessionId = generateName('session-');
  mechanism = '';
  /** How often the client has promised to be heard from, or 0. */
  receiveEveryMs = 0;
  #sendEveryMs = 0;
  readonly #connection: ClientConnection;
  readonly #writer: FrameWriter;

  constructor(connection: ClientConnection, writer: FrameWriter) {
    this.#connection = connection;
    this.#writer = writer;
  }

  /** Gives `undefined` if the connection has closed meanwhile. */
  async connect({ headers }: Head): Promise<Session | undefined> {
    const connection = this.#connection;
    const version = versionOf(headers);
    if (version === '1.0') headers = new Map([...headers].map(([name, value]) => [name, value.trimStart()]));
    [this.receiveEveryMs, this.#sendEveryMs] = heartbeatsOf(headers);
    const title = `${connection.transport.stream.announceMessage ? 'Web ' : ''}STOMP ${version}`;
    connection.protocol = { ...connection.protocol, title };
    await connection.logIn(
      this.#credentialsOf(headers),
      (refusal) => new StompError('Bad CONNECT', `Access refused. ${hintFor(refusal)}`),
    );
    const session = await this.#openSession(this.#vhostOf(headers)).catch((error: unknown) => {
      connection.recordRefusal(requestOperation('connection'), error);
      throw error instanceof RefusedError ? new StompError('Bad CONNECT', error.message) : error;
    });
    if (connection.hasBegunClosing) return undefined;
    this.#writer.frame('CONNECTED', [
      ['version', version],
      ['server', `${connection.settings.productName}/${VERSION}`],
      ['session', this.sessionId],
      ['heart-beat', `${this.#sendEveryMs},${this.receiveEveryMs}`],
    ]);
    this.#writer.version = version;
    this.#startHeartbeats();
    return session;
  }

  #credentialsOf(headers: Headers): Credentials {
    const [user, password] = [headers.get('login') ?? '', headers.get('passcode') ?? ''];
    const { certificate } = this.#connection.transport;
    if (user !== '' || password !== '') this.mechanism = 'PLAIN';
    else this.mechanism = certificate === undefined ? 'ANONYMOUS' : 'EXTERNAL';
    if (this.mechanism === 'PLAIN') return { user, password };
    return certificate === undefined ? ANONYMOUS : { certificate };
  }

  /** Many clients put the server's own address in `host`. Any other unknown name is refused, since it may be a typing error. */
  #vhostOf(headers: Headers): string {
    const { broker, settings } = this.#connection;
    const host = headers.get('host') || '/';
    const isAddress = host === 'localhost' || host === settings.advertisedHost || isIP(host) !== 0;
    return isAddress && !broker.vhosts.has(host) ? '/' : host;
  }

  async #openSession(vhost: string): Promise<Session | undefined> {
    const connection = this.#connection;
    if (!connection.hasBegunClosing) await connection.open();
    if (connection.hasBegunClosing) return undefined;
    const session = connection.broker.openSession(connection.principal, vhost, connection);
    await session.admitted;
    return session;
  }

  /** One timer serves both directions, which may have different intervals. */
  #startHeartbeats(): void {
    const [sendMs, receiveMs] = [this.#sendEveryMs || Infinity, this.receiveEveryMs || Infinity];
    if (sendMs === Infinity && receiveMs === Infinity) return;
    const tickMs = Math.min(sendMs / 2, receiveMs / 2, LONGEST_TICK_MS);
    const ticksPerBeat = Math.floor(sendMs / 2 / tickMs);
    let ticks = 0;
    const beat = (): void => {
      if (++ticks % ticksPerBeat === 0) this.#writer.heartbeatIfIdle();
    };
    this.#connection.keepAlive(receiveMs / 1000, beat, tickMs);
  }
}

function versionOf(headers: Headers): Version {
  const accepted = (headers.get('accept-version') ?? '1.0').split(',').map((each) => each.trim());
  const version = VERSIONS.find((each) => accepted.includes(each));
  if (version !== undefined) return version;
  const supported = VERSIONS.toReversed().join();
  throw new StompError('Version mismatch', `Supported versions are ${supported}`, {
    headers: { version: supported },
  });
}

/** How often the client will send, and how often it wants to receive. */
function heartbeatsOf(headers: Headers): number[] {
  const match = /^ *(\d{1,10}) *, *(\d{1,10}) *$/.exec(headers.get('heart-beat') ?? '0,0');
  if (match === null) throw invalidHeader('heart-beat', 'must be two numbers with a comma between them');
  return match.slice(1).map((ms) => Number(ms) && Math.max(Number(ms), SHORTEST_HEARTBEAT_MS));
}
