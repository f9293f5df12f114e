// A whole broker with its AMQP door, started, ejected and stopped as `Server` does it.
import { Broker } from '../../src/broker/broker.ts';
import { CAPACITY } from '../../src/broker/limits.ts';
import { ClusterConnection } from '../../src/cluster/cluster-connection.ts';
import { BATCH_FORMATS } from '../../src/message/formats.ts';
import { AmqpHandler } from '../../src/protocols/amqp091/door/connection.ts';
import { AMQP_091 } from '../../src/protocols/amqp091/protocol.ts';
import { endsOf } from '../../src/protocols/shared/addresses.ts';
import { ClientConnection } from '../../src/protocols/shared/client-connection.ts';
import { ClientSocket } from '../../src/protocols/shared/client-socket.ts';
import { Pipe } from '../../src/protocols/shared/pipe.ts';
import { SystemClock } from '../../src/server/system-clock.ts';
import { StorageContext } from '../../src/storage/context.ts';
import { MemoryVolume } from '../../src/storage/journal/memory-journal.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { EjectedError, StorageError } from '../../src/support/errors.ts';
import { MachineClock, Process } from './scheduler.ts';
import { SimulatedTransport } from './transport.ts';

const REJOIN_AFTER_MS = 250;
const SOCKET_DELAY_MS = 0.1;
const DOOR_SETTINGS = { heartbeat: 60, maxMessageSize: 1 << 20 };
const BROKER_CONFIG = {
  capacity: CAPACITY,
  hold: { maxAgeMs: 86_400_000, maxBytes: 1 << 30 },
  diskFreeBytes: 0,
  isMemoryLow: () => false,
};

/** The node's end of a client's connection. */
class AcceptedSocket extends Pipe {
  /** A pipe is not loopback, so guest's password alone would be refused. */
  user = 'guest';
  constructor(toClient, client) {
    super({ allowHalfOpen: false });
    this.toClient = toClient;
    this.client = client;
  }

  _writev(chunks, done) {
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    this.toClient(() => this.client.receive(bytes));
    done();
  }

  _final(done) {
    this.toClient(() => this.client.lose('the node hung up'));
    done();
  }

  _destroy(error, done) {
    this._final(() => done(error));
  }
}

export class SimulatedNode {
  /** The NATS servers that the node is given, in order. */
  servers = [];
  #world;
  #volume = new MemoryVolume();
  #boots = 0;
  /** While the door is open: the broker, and the handler of each accepted socket. */
  #door;
  #sockets = new Set();
  #stopping;

  constructor(world, name) {
    this.name = name;
    this.#world = world;
    this.clock = new MachineClock(world.scheduler);
    this.process = Object.assign(new Process(world.scheduler, this.clock), { isAlive: false });
    world.network.add(this);
  }

  get isServing() {
    return this.#door !== undefined;
  }

  start() {
    const world = this.#world;
    this.process = new Process(world.scheduler, this.clock);
    this.#stopping = new Deferred();
    this.process.after(0, () => {
      this.#serve().then(
        () => this.kill(),
        (error) => world.abort(`node ${this.name} ended: ${error.stack}`),
      );
    });
  }

  /** After a reboot, the lock on the data directory no longer proves that the earlier run is over. */
  kill({ reboots = false } = {}) {
    this.process.isAlive = false;
    this.#door = undefined;
    if (reboots) this.#boots++;
    for (const socket of this.#sockets) socket._final(() => {});
    this.#sockets.clear();
  }

  /** As SIGTERM. The process ends when it has handed over. */
  stop() {
    this.process.after(0, () => this.#stopping.resolve('stopped'));
  }

  /** As `keyway drain` or `keyway revive` on this node. Either may be refused, or fail with the node's run. */
  setDrained(isDrained) {
    const control = this.#door?.broker.cluster.control;
    this.process.after(0, () => control?.setDrained(this.name, isDrained).catch(() => {}));
  }

  /** Returns the client's end, or nothing while the port is closed. */
  accept(client) {
    const [door, { process }] = [this.#door, this];
    if (door === undefined) return undefined;
    const toClient = (task) => this.#world.clients.after(SOCKET_DELAY_MS, task);
    const socket = new AcceptedSocket(toClient, client).on('error', () => {});
    this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket)));
    process.after(SOCKET_DELAY_MS, () => {
      if (door !== this.#door) return socket.destroy();
      const connect = (accepted) =>
        new ClientConnection(AMQP_091, AmqpHandler, accepted, door.broker, DOOR_SETTINGS);
      const { handler } = new ClientSocket({ socket, ends: endsOf(socket) }, undefined, connect);
      door.handlers.add(handler);
      socket.on('close', () => door.handlers.delete(handler));
    });
    return {
      write: (bytes) => process.after(SOCKET_DELAY_MS, () => socket.destroyed || socket.push(bytes)),
      close: () => process.after(SOCKET_DELAY_MS, () => socket.destroy()),
    };
  }

  async #serve() {
    const logger = this.#world.loggerFor(this.name);
    const clock = new SystemClock(logger);
    for (;;) {
      const ending = await this.#runOnce(clock, logger);
      if (ending === 'stopped') return;
      if (!(ending instanceof EjectedError)) throw ending;
      logger.warn({ cause: ending.message }, 'joining the cluster afresh');
      await this.process.pause(REJOIN_AFTER_MS);
    }
  }

  /** Resolves with what ended the run. */
  async #runOnce(clock, logger) {
    const [world, failure, connection] = [this.#world, new Deferred(), new ClusterConnection(clock)];
    const ended = Promise.race([failure.promise, this.#stopping.promise]);
    const context = new StorageContext(clock, logger, failure.resolve, world.sizes);
    context.batches = BATCH_FORMATS;
    const settings = {
      cluster: 'keyway',
      node: this.name,
      lockId: String(this.#boots),
      connect: (waiters) => SimulatedTransport.open(world, this, waiters),
    };
    let broker;
    void ended.then(() => broker ?? connection.close());
    try {
      const { storage, cluster } = await connection.open(settings, this.#volume, context);
      broker = await Broker.open(storage, cluster, BROKER_CONFIG);
      this.#door = { broker, handlers: new Set() };
      logger.info({}, 'ready');
    } catch (error) {
      failure.resolve(error);
    }
    const ending = await ended;
    broker?.beginStopping();
    for (const handler of this.#door?.handlers ?? []) handler.close();
    this.#door = undefined;
    const unlessEjected = (error) => error instanceof EjectedError || Promise.reject(error);
    if (!(ending instanceof StorageError)) await broker?.cluster.control.leave().catch(unlessEjected);
    await connection.close();
    await broker?.close().catch(unlessEjected);
    return ending;
  }
}
