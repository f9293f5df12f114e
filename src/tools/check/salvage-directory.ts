import { join } from 'node:path';
import { messageToJson } from '../../http/message-json.ts';
import { loadFormat, MessageViews } from '../../message/formats.ts';
import { type Disk, type DiskFile, replaceFile, writeAll } from '../../storage/journal/file/disk.ts';
import { FileVolume } from '../../storage/journal/file/file-volume.ts';
import { BOOKMARK, encodeBookmark } from '../../storage/journal/file/markers.ts';
import { OpenFiles } from '../../storage/journal/file/open-files.ts';
import { Segment } from '../../storage/journal/file/segment.ts';
import type { Journal } from '../../storage/journal/journal.ts';
import { MESSAGE_HEADER_SIZE } from '../../storage/log/records.ts';
import { SILENT } from '../../support/logger.ts';

export const UNPLACED = 'unplaced.jsonl';

export class SalvageDirectory {
  readonly #disk: Disk;
  readonly #root: string;
  #unplaced: DiskFile | undefined;
  #unplacedBytes = 0;

  constructor(disk: Disk, root: string) {
    this.#disk = disk;
    this.#root = root;
  }

  /** An empty journal whose positions begin at `start`. Unless `start` is 0, the journal must be given a checkpoint. */
  async createJournal(name: string, start: number): Promise<Journal> {
    const [disk, directory] = [this.#disk, join(this.#root, name)];
    if (start > 0) {
      await disk.makeDirectory(directory);
      await Segment.create(disk, new OpenFiles(disk), directory, start);
      const bookmark = encodeBookmark({ start, checkpoint: { from: start, to: start } });
      await replaceFile(disk, join(directory, BOOKMARK), bookmark);
    }
    return new FileVolume(disk, this.#root, SILENT).open(name, false);
  }

  async addJournal(name: string, chunks: readonly Buffer[]): Promise<void> {
    const journal = await this.createJournal(name, 0);
    await (chunks.length > 0 ? journal.append(chunks) : Promise.resolve()).finally(() => journal.close());
  }

  addFile(name: string, bytes: Buffer): Promise<void> {
    return replaceFile(this.#disk, join(this.#root, name), bytes);
  }

  /** Writes a line for each message in a record, with the fields that the HTTP API publishes from. */
  async addUnplaced(record: Buffer, queues: readonly string[]): Promise<void> {
    await loadFormat(record[MESSAGE_HEADER_SIZE]);
    const message = new MessageViews().read(record, 0);
    let lines = '';
    for (; message.index < message.span; message.index++)
      lines += `${JSON.stringify({ queues, arrivedAt: message.arrivedAt, ...messageToJson(message) })}\n`;
    const bytes = Buffer.from(lines);
    this.#unplaced ??= await this.#disk.open(join(this.#root, UNPLACED), 'w');
    await writeAll(this.#unplaced, [bytes], this.#unplacedBytes);
    this.#unplacedBytes += bytes.length;
  }

  async close(): Promise<void> {
    const file = this.#unplaced;
    if (file !== undefined) await file.datasync().finally(() => file.close());
  }
}
