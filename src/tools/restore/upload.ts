import { queueTypeOf } from '../../broker/arguments/queue-arguments.ts';
import { type StoredEntry, withJournal } from '../../broker/backup/backup-topology.ts';
import { heldLogsIn, resumeHeldLog } from '../../broker/held/held-log.ts';
import { logOf, type TopologyEntry } from '../../broker/topology/stored-topology.ts';
import type { RestorePlanJson } from '../../http/answers.ts';
import { exportLogs } from '../../storage/backup/export-logs.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import type { Log } from '../../storage/log/log.ts';
import { measureLiveness } from '../../storage/maintenance/liveness.ts';
import type { SegmentWriter } from '../../storage/sealed/segment-store.ts';
import { BACKED_UP_JOURNAL, SHARED_JOURNAL } from '../../storage/storage.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { type ApiClient, route } from '../cli/client/api.ts';
import type { BackupContents } from './backup-contents.ts';

/** What a broker's own segments have at most, by default. */
const SEGMENT_BYTES = 64 << 20;
/** Forwarded messages queue behind a piece on its way to its journal's owner. */
const PIECE_BYTES = 1 << 20;
const BINARY = { 'content-type': 'application/octet-stream' };

export interface Restored {
  queues: number;
  messages: number;
  heldMessages: number;
  bytes: number;
  /** The size of the segments that are only in the archive, to which the restored streams refer. */
  archivedBytes: number;
}

/** One restore, from the client's side: it deals the backup's logs out over the cluster's journals, and sends them. */
export class Upload {
  readonly restored: Restored = { queues: 0, messages: 0, heldMessages: 0, bytes: 0, archivedBytes: 0 };
  readonly #api: ApiClient;
  readonly #plan: RestorePlanJson;
  readonly #contents: BackupContents;
  readonly #signal: AbortSignal;
  /** The cluster's journal for each log, by the log's id. */
  readonly #journals = new Map<number, string>();
  readonly #dealt = { queues: 0, streams: 0, homes: 0 };

  private constructor(api: ApiClient, plan: RestorePlanJson, contents: BackupContents, signal: AbortSignal) {
    this.#api = api;
    this.#plan = plan;
    this.#contents = contents;
    this.#signal = signal;
  }

  static async begin(api: ApiClient, contents: BackupContents, signal: AbortSignal): Promise<Upload> {
    const highestLogId = contents.entries.reduce(
      (most, { entry }) => Math.max(most, logOf(entry)?.address.id ?? 0),
      0,
    );
    return new Upload(
      api,
      await api.post<RestorePlanJson>('/keyway/restore', { highestLogId }),
      contents,
      signal,
    );
  }

  /** Sends all but the topology. Only one of the backup's journals is in memory at a time. */
  async sendLogs(onSent: (bytes: number) => void): Promise<void> {
    const byFolder = new Map<string, TopologyEntry[]>([[SHARED_JOURNAL, []]]);
    for (const { entry } of this.#contents.entries) {
      const log = logOf(entry)?.address;
      if (log === undefined) continue;
      pushTo(byFolder, log.journal, entry);
      this.#journals.set(log.id, this.#chooseJournal(entry, log.journal));
      if (entry.kind === 'queue') this.restored.queues++;
    }
    for (const [folder, entries] of byFolder) {
      const store = await this.#contents.openStore(folder);
      const byJournal = this.#resumeLogs(store, entries);
      await measureLiveness(store, false);
      for (const [journal, logs] of byJournal) {
        const output = { create: async (name: string) => this.#writerFor(journal, name, onSent) };
        const exported = await exportLogs(store, logs, output, SEGMENT_BYTES);
        await this.#send('POST', route`/${journal}/logs`, exported);
        this.#count(journal, logs);
      }
    }
  }

  commit(): Promise<void> {
    const lineOf = (each: StoredEntry): string =>
      `${each.key}\t${JSON.stringify(withJournal(each, ({ id }) => this.#journals.get(id)!))}`;
    return this.#send('PUT', '', Buffer.from(this.#contents.entries.map(lineOf).join('\n')));
  }

  async abandon(): Promise<void> {
    await this.#api.delete(route`/keyway/restore/${this.#plan.id}`);
  }

  /** A classic queue returns to a node of the same name, if there is one. */
  #chooseJournal(entry: TopologyEntry, folder: string): string {
    const type = entry.kind === 'queue' ? queueTypeOf(entry.arguments, entry.name) : 'quorum';
    const kind = type === 'classic' ? 'homes' : type === 'stream' ? 'streams' : 'queues';
    const homes = Object.entries(this.#plan.homes);
    const home = homes.find(([node]) => folder === BACKED_UP_JOURNAL.ofNode + node);
    if (kind === 'homes' && home !== undefined) return home[1];
    const journals = Object.values(this.#plan[kind]);
    return journals[this.#dealt[kind]++ % journals.length];
  }

  /** The logs of a store that are wanted, by the journal that they go to. */
  #resumeLogs(store: LogStore, entries: readonly TopologyEntry[]): Map<string, Log[]> {
    const byJournal = new Map<string, Log[]>();
    for (const { address, durability } of entries.map((entry) => logOf(entry)!))
      pushTo(byJournal, this.#journals.get(address.id)!, store.resumeLog(address.id, durability));
    if (store.name !== SHARED_JOURNAL) return byJournal;
    const held = heldLogsIn(store).map(({ log, label }) => resumeHeldLog(log, label));
    return byJournal.set(this.#plan.held, held);
  }

  #count(journal: string, logs: readonly Log[]): void {
    const { restored } = this;
    for (const { retained, end, index } of logs) {
      restored[journal === this.#plan.held ? 'heldMessages' : 'messages'] += retained.unacked.size(end);
      for (const { segment } of index.parts) if (!segment.isLocal) restored.archivedBytes += segment.size;
    }
  }

  #writerFor(journal: string, name: string, onSent: (bytes: number) => void): SegmentWriter {
    let at = 0;
    const send = async (piece: Buffer): Promise<void> => {
      await this.#send('PUT', route`/${journal}/segments/${name}?at=${at}`, piece);
      at += piece.length;
      onSent((this.restored.bytes += piece.length));
    };
    return {
      async write(bytes) {
        for (let from = 0; from < bytes.length; from += PIECE_BYTES)
          await send(bytes.subarray(from, from + PIECE_BYTES));
      },
      finish: () => send(Buffer.alloc(0)),
      abort: async () => {},
    };
  }

  async #send(method: string, step: string, body: Buffer): Promise<void> {
    const path = route`/keyway/restore/${this.#plan.id}` + step;
    await this.#api.call(method, path, { body, headers: BINARY, signal: this.#signal });
  }
}
