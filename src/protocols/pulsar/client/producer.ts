import type { PulsarConnection } from './connection.ts';

const MOST_UNCONFIRMED_BYTES = 8 << 20;
const MOST_UNCONFIRMED_ENTRIES = 5000;
const EXCLUSIVE = 1;

/** An exclusive producer of entries that are already encoded. */
export class EntryProducer {
  readonly #connection: PulsarConnection;
  readonly #id: number;
  /** The size of each entry that has no receipt yet, the oldest first. */
  readonly #unconfirmed: number[] = [];
  #unconfirmedBytes = 0;

  static async attach(connection: PulsarConnection, topic: string): Promise<EntryProducer> {
    const producer = new EntryProducer(connection);
    const request = { topic, producerId: producer.#id, accessMode: EXCLUSIVE };
    await connection.request('producer', request, 'producerSuccess');
    return producer;
  }

  private constructor(connection: PulsarConnection) {
    this.#connection = connection;
    this.#id = connection.newId();
  }

  /** Resolves once there is room for another entry. */
  async send(entry: Buffer, sequenceId: number): Promise<void> {
    this.#connection.send('send', { producerId: this.#id, sequenceId }, entry);
    this.#unconfirmed.push(entry.length);
    this.#unconfirmedBytes += entry.length;
    while (
      this.#unconfirmedBytes > MOST_UNCONFIRMED_BYTES ||
      this.#unconfirmed.length > MOST_UNCONFIRMED_ENTRIES
    )
      await this.#takeReceipt();
  }

  /** Resolves once every entry has its receipt. */
  async flush(): Promise<void> {
    while (this.#unconfirmed.length > 0) await this.#takeReceipt();
  }

  async close(): Promise<void> {
    await this.#connection.request('closeProducer', { producerId: this.#id }, 'success');
  }

  async #takeReceipt(): Promise<void> {
    while ((await this.#connection.next()).name !== 'sendReceipt');
    this.#unconfirmedBytes -= this.#unconfirmed.shift()!;
  }
}
