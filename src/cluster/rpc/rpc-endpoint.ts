import type { Answerer, Call } from '../../broker/cluster/node-requests.ts';
import { Deferred } from '../../support/async/deferred.ts';
import type { Clock } from '../../support/clock.ts';
import { MovedError } from '../../support/errors.ts';
import type { Transport } from '../transport.ts';
import { RpcConnection } from './rpc-connection.ts';

/** Makes and answers calls between this node and the other running nodes. Packets go to the subject `PREFIX.TO.FROM`. */
export class RpcEndpoint {
  readonly #answerers = new Map<string, Answerer | Deferred<Answerer>>();
  readonly #transport: Transport;
  readonly #clock: Clock;
  readonly #prefix: string;
  readonly #id: string;
  readonly #packetBytes: number;
  readonly #connections = new Map<string, RpcConnection>();

  constructor(transport: Transport, clock: Clock, prefix: string, id: string, packetBytes: number) {
    this.#transport = transport;
    this.#clock = clock;
    this.#prefix = prefix;
    this.#id = id;
    this.#packetBytes = packetBytes;
    const own = `${prefix}.${id}.`;
    // Packets from a node that is not yet known to have joined are dropped, and that node sends them again.
    transport.subscribe(`${own}*`, (packet, subject) =>
      this.#connections.get(subject.slice(own.length))?.channel.receive(packet),
    );
  }

  /** Whether the other nodes have acknowledged everything that was sent to them. */
  get isIdle(): boolean {
    return [...this.#connections.values()].every((peer) => peer.isIdle);
  }

  /** A request that comes before its answerer is set waits, since a node's parts start one after another. */
  answer(kind: string, answerer: Answerer): void {
    const awaited = this.#answerers.get(kind);
    if (awaited instanceof Deferred) awaited.resolve(answerer);
    this.#answerers.set(kind, answerer);
  }

  call<Part>(id: string, kind: string, request: unknown, bytes?: Buffer): Call<Part> {
    const peer = this.#connections.get(id);
    if (peer === undefined) throw lost();
    return peer.call(kind, request, bytes);
  }

  /** The answers of the other nodes, by run id. A node that is lost meanwhile is left out. */
  async askAll<Answer>(kind: string, request: unknown): Promise<Map<string, Answer>> {
    const answers = new Map<string, Answer>();
    const ask = async (id: string): Promise<void> => {
      try {
        answers.set(id, (await this.call(id, kind, request).ended) as Answer);
      } catch (error) {
        if (!(error instanceof MovedError) || this.#connections.has(id)) throw error;
      }
    };
    await Promise.all(Array.from(this.#connections.keys(), ask));
    return answers;
  }

  setRunning(ids: readonly string[]): void {
    for (const [id, peer] of this.#connections)
      if (!ids.includes(id) && this.#connections.delete(id)) peer.close(lost());
    for (const id of ids) {
      if (id === this.#id || this.#connections.has(id)) continue;
      const subject = `${this.#prefix}.${id}.${this.#id}`;
      const publish = (packet: Buffer): void => this.#transport.publish(subject, packet);
      const peer = new RpcConnection(
        (kind) => this.#answererFor(kind),
        this.#clock,
        this.#packetBytes,
        publish,
      );
      this.#connections.set(id, peer);
    }
  }

  tick(): void {
    for (const { channel } of this.#connections.values()) channel.tick();
  }

  #answererFor(kind: string): Answerer {
    const found = this.#answerers.get(kind) ?? new Deferred<Answerer>();
    if (!(found instanceof Deferred)) return found;
    this.#answerers.set(kind, found);
    return async (...request) => (await found.promise)(...request);
  }
}

function lost(): MovedError {
  return Object.assign(new MovedError(''), { message: 'the node that was asked has left the cluster' });
}
