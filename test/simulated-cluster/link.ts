import { Client, ignoreClosed } from './client.ts';

const RETRY_MS = [200, 1000];

/** A connection to one node, which is made again whenever it is lost. Every loss goes into the history. */
export class Link {
  client;
  #world;
  #node;

  constructor(world, node) {
    this.#world = world;
    this.#node = node;
    void this.#repeat(async () => {
      this.client = await Client.connect(node);
      if (this.client !== undefined) this.#noteDrop(`connection: ${await this.client.ended}`);
    });
  }

  /**
   * Keeps a channel open, and calls `use` with each new channel and its name. A node may close a channel that is not
   * `isReplicated` whenever its queue's home is down.
   */
  keepChannel(isReplicated, use) {
    void this.#repeat(async () => {
      if (!this.client?.isOpen) return;
      const channel = await this.client.openChannel();
      if (isReplicated) void channel.ended.promise.then((cause) => this.#noteDrop(`channel: ${cause}`));
      await use(channel, `${this.#node.name}#${++this.#world.sessions}`);
      await channel.ended.promise;
    });
  }

  async #repeat(task) {
    const { clients, scheduler } = this.#world;
    for (; ; await clients.pause(scheduler.between(...RETRY_MS))) await task().catch(ignoreClosed);
  }

  #noteDrop(cause) {
    this.#world.record('drop', { machine: this.#node.name, cause });
  }
}
