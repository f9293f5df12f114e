import type { LogAddress } from '../../broker/cluster/journals.ts';
import { checkKind } from '../../broker/topology/stored-topology.ts';
import { decodeTable, encodeTable, tableOf } from '../../message/field-table.ts';
import { OWN_JOURNAL, ownJournalOf } from '../../storage/storage.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { JournalScan } from './journal-scan.ts';
import type { LogOwner } from './owner.ts';

/** The virtual host for logs whose queues are lost. No user has permissions there, since the logs' owners are unknown. */
const SALVAGE_VHOST = 'salvaged';

/** The fields that a check looks at. Other fields are kept unchanged. */
interface Entry {
  readonly kind: string;
  readonly vhost: string;
  readonly name?: string;
  readonly log?: LogAddress;
  readonly arguments?: string;
  readonly [field: string]: unknown;
}

const keyOf = (kind: string, vhost: string, ...names: unknown[]): string =>
  JSON.stringify([kind, vhost, ...names]);

/** The topology's map, rebuilt from the changes that can be read. The map gives logs their names. */
export class RecoveredTopology {
  readonly owners = new Map<number, LogOwner>();
  readonly logsByJournal = new Map<string, number[]>();
  readonly #entries = new Map<string, Entry>();

  static async open(scan: JournalScan): Promise<RecoveredTopology> {
    const topology = new RecoveredTopology();
    const { checkpoint } = scan.bookmark ?? {};
    // If the snapshot chunk is lost, the changes before the snapshot are the next best source.
    const from = checkpoint !== undefined && scan.gapsIn(checkpoint).length === 0 ? checkpoint.from : 0;
    for await (const { bytes, isSound } of scan.pieces({ from, to: scan.end })) {
      for (const [key, value] of isSound ? (JSON.parse(String(bytes)) as [string, string | null][]) : []) {
        if (value === null) topology.#entries.delete(key);
        else topology.#entries.set(key, JSON.parse(value) as Entry);
      }
    }
    for (const entry of topology.#entries.values()) {
      checkKind(entry);
      topology.#noteOwner(entry);
    }
    return topology;
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  /** Declares a queue for a log whose queue is lost, since a broker drops the logs that nothing names. */
  adopt(log: LogAddress, isStream: boolean): LogOwner {
    const name = ownJournalOf(log.id);
    const type = isStream || OWN_JOURNAL.test(log.journal) ? 'stream' : 'quorum';
    const all = encodeTable(tableOf({ 'x-queue-type': type })).toString('base64');
    const flags = { durable: true, exclusive: false, autoDelete: false };
    const entry = { kind: 'queue', vhost: SALVAGE_VHOST, name, ...flags, log, arguments: all };
    this.#entries.set(keyOf('queue', SALVAGE_VHOST, name), entry);
    this.#noteOwner(entry);
    return this.owners.get(log.id)!;
  }

  /** Needed for held messages, which a broker drops if their virtual host is gone. */
  restoreVirtualHost(vhost: string): void {
    this.#entries.set(keyOf('vhost', vhost), { kind: 'vhost', vhost });
  }

  /** Removes the entries that name something lost, and returns their keys. */
  dropDangling(): string[] {
    const dangling = [...this.#entries].filter(([, entry]) => this.#dangles(entry)).map(([key]) => key);
    for (const key of dangling) this.#entries.delete(key);
    return dangling;
  }

  /** One chunk with the whole map, in which each entry follows the entries that it names. */
  encode(): Buffer {
    const vhosts = new Set(Array.from(this.#entries.values(), ({ vhost }) => vhost).filter(Boolean));
    const ordered = new Map<string, Entry>();
    for (const vhost of vhosts) ordered.set(keyOf('vhost', vhost), { kind: 'vhost', vhost });
    for (const [key, entry] of this.#entries) if (entry.kind !== 'binding') ordered.set(key, entry);
    for (const [key, entry] of this.#entries) if (entry.kind === 'binding') ordered.set(key, entry);
    return Buffer.from(JSON.stringify(Array.from(ordered, ([key, entry]) => [key, JSON.stringify(entry)])));
  }

  #noteOwner({ kind, vhost, name = '', log, arguments: all = '' }: Entry): void {
    if (log === undefined) return;
    const type = decodeTable(Buffer.from(all, 'base64')).get('x-queue-type')?.toString() ?? 'classic';
    const queueKind = type === 'stream' ? type : 'queue';
    pushTo(this.logsByJournal, log.journal, log.id);
    this.owners.set(log.id, {
      vhost,
      kind: kind === 'queue' ? queueKind : 'delayed',
      name,
      durability: kind === 'queue' && type === 'classic' ? 'persistent' : 'all',
    });
  }

  #dangles({ kind, vhost, source, destinationType, destination, catalog, key }: Entry): boolean {
    const lacks = (what: unknown, name: unknown): boolean =>
      !this.#entries.has(keyOf(String(what), vhost, name)) &&
      !(what === 'exchange' && String(name).startsWith('amq.'));
    if (kind === 'binding') return lacks('exchange', source) || lacks(destinationType, destination);
    if (catalog === 'narrowings') return lacks('queue', (JSON.parse(String(key)) as string[])[0]);
    const isPermission = catalog === 'permissions' || catalog === 'topic-permissions';
    return isPermission && !this.#entries.has(keyOf('item', '', 'users', key));
  }
}
