// Finds what can be read in a segment file, whatever has happened to it.
import { basename } from 'node:path';
import type { Disk } from '../../storage/journal/file/disk.ts';
import {
  CHUNK_HEADER_SIZE,
  claimedChunkEnd,
  decodeFileHeader,
  FILE_HEADER_SIZE,
  isOfAnotherVersion,
  parseChunk,
} from '../../storage/journal/file/format.ts';
import type { JournalChunk } from '../../storage/journal/journal.ts';
import { saltOf } from '../../storage/sealed/sealed-format.ts';
import { getU32 } from '../../support/bytes/bytes.ts';
import { describeError, hasErrorCode } from '../../support/errors.ts';

const PAGE_BYTES = 4096;

/** An unsound chunk has a header that fits in with its neighbours, and contents that fail the checksum. */
interface FoundChunk extends JournalChunk {
  readonly isSound: boolean;
  readonly flags: number;
}

export class SegmentFile {
  readonly base: number;
  readonly salt: number;
  readonly headerFault: string | undefined;
  readonly #body: Buffer;

  private constructor(path: string, bytes: Buffer, known?: { base: number; salt: number }) {
    this.#body = bytes.subarray(FILE_HEADER_SIZE);
    try {
      [this.base, this.salt] = decodeFileHeader(bytes, path);
    } catch (error) {
      if (isOfAnotherVersion(bytes)) throw error;
      this.headerFault = describeError(error);
      this.base = known?.base ?? Number.parseInt(basename(path));
      this.salt = known?.salt ?? this.#inferSalt();
    }
    if (known !== undefined) ({ base: this.base, salt: this.salt } = known);
  }

  static async read(disk: Disk, path: string): Promise<SegmentFile> {
    return new SegmentFile(path, await readWhatIsReadable(disk, path));
  }

  static ofSealed(name: string, bytes: Buffer): SegmentFile {
    return new SegmentFile(`sealed segment ${name}`, bytes, { base: 0, salt: saltOf(name) });
  }

  get end(): number {
    return this.base + this.#body.length;
  }

  /**
   * The chunks in order. Where no chunk can be made out, the search goes on byte by byte. A chunk is known to end at the
   * `watermark`, even if padding follows.
   */
  *chunks(watermark: number): Generator<FoundChunk> {
    const body = this.#body;
    for (let at = 0; at < body.length;) {
      const end = this.#endOfChunk(at, this.salt);
      const sound = end === undefined ? undefined : parseChunk(body, at, this.base + at, this.salt);
      if (
        end === undefined ||
        !(sound || this.base + end === watermark || this.#isBoundary(end, this.salt))
      ) {
        at++;
        continue;
      }
      const bytes = body.subarray(at + CHUNK_HEADER_SIZE, end);
      const [from, to] = [this.base + at, this.base + end];
      yield { from, to, bytes, isSound: sound !== undefined, flags: sound?.flags ?? 0 };
      at = end;
    }
  }

  /** Each chunk's tag gives the salt away. A message may hold a lookalike chunk, so the longest chain of chunks decides. */
  #inferSalt(): number {
    const body = this.#body;
    let best = { salt: 0, bytes: 0 };
    for (let at = 0; at + CHUNK_HEADER_SIZE < body.length;) {
      const salt = (getU32(body, at) ^ (this.base + at)) >>> 0;
      const from = at;
      for (let end; (end = this.#endOfChunk(at, salt)) !== undefined; at = end) {
        if (at === from && !this.#isBoundary(end, salt)) break;
        if (parseChunk(body, at, this.base + at, salt) === undefined) break;
      }
      // Later chains could be stale chunks, in a file that was being reused.
      if (from === 0 && at > 0) return salt;
      if (at - from > best.bytes) best = { salt, bytes: at - from };
      if (at === from) at++;
    }
    return best.salt;
  }

  #endOfChunk(at: number, salt: number): number | undefined {
    const end = claimedChunkEnd(this.#body, at, this.base + at, salt);
    return end !== undefined && end > at + CHUNK_HEADER_SIZE ? end : undefined;
  }

  #isBoundary(at: number, salt: number): boolean {
    return at === this.#body.length || this.#endOfChunk(at, salt) !== undefined;
  }
}

export function readWhatIsReadable(disk: Disk, path: string): Promise<Buffer> {
  return disk.readFile(path).catch((error: unknown) => {
    if (!hasErrorCode(error, 'EIO')) throw error;
    return readAroundBadSectors(disk, path);
  });
}

/** A page that the disk cannot read is left as zeros, which no checksum accepts. */
async function readAroundBadSectors(disk: Disk, path: string): Promise<Buffer> {
  const bytes = Buffer.alloc(await disk.size(path));
  const file = await disk.open(path, 'r');
  for (let at = 0; at < bytes.length; at += PAGE_BYTES)
    await file.read(bytes, at, Math.min(PAGE_BYTES, bytes.length - at), at).catch(() => {});
  await file.close();
  return bytes;
}
