// The files of a journal that is on no disk, made as they are read.
import {
  CHUNK_HEADER_SIZE,
  CLOSES_APPEND,
  encodeChunkHeader,
  encodeFileHeader,
  FILE_HEADER_SIZE,
  OPENS_APPEND,
} from '../journal/file/format.ts';
import { BOOKMARK, encodeBookmark, encodeWatermark, WATERMARK } from '../journal/file/markers.ts';
import { newSalt, segmentNameOf } from '../journal/file/segment.ts';
import type { SnapshotFile } from '../journal/journal.ts';

const SEGMENT_BYTES = 64 << 20;

export interface ChunkSource {
  readonly size: number;
  /** The bytes need stay valid only until the next chunk is read. */
  read(): Buffer | Promise<Buffer>;
}

export const chunkOf = (bytes: Buffer): ChunkSource => ({ size: bytes.length, read: () => bytes });

export function fileOf(name: string, bytes: Buffer): SnapshotFile {
  return { name, size: bytes.length, read: () => [bytes] };
}

/** The journal begins at position 0. Its last chunk, if it has any, is its checkpoint. */
export function journalFiles(folder: string, chunks: readonly ChunkSource[]): SnapshotFile[] {
  const segments = [{ base: 0, chunks: [] as ChunkSource[] }];
  let [from, to] = [0, 0];
  for (const chunk of chunks) {
    if (to - segments.at(-1)!.base >= SEGMENT_BYTES) segments.push({ base: to, chunks: [] });
    segments.at(-1)!.chunks.push(chunk);
    [from, to] = [to, to + CHUNK_HEADER_SIZE + chunk.size];
  }
  const bookmark = fileOf(`${folder}/${BOOKMARK}`, encodeBookmark({ start: 0, checkpoint: { from, to } }));
  return [
    ...(chunks.length > 0 ? [bookmark] : []),
    fileOf(`${folder}/${WATERMARK}`, encodeWatermark(to)),
    ...segments.map(({ base, chunks: own }, index) => ({
      name: `${folder}/${segmentNameOf(base)}`,
      size: FILE_HEADER_SIZE + (segments.at(index + 1)?.base ?? to) - base,
      read: () => readSegmentFile(base, own),
    })),
  ];
}

async function* readSegmentFile(base: number, chunks: readonly ChunkSource[]): AsyncGenerator<Buffer> {
  const salt = newSalt();
  let position = base;
  yield encodeFileHeader([base, salt, 0]);
  for (const chunk of chunks) {
    const bytes = await chunk.read();
    yield Buffer.concat([encodeChunkHeader(bytes, OPENS_APPEND | CLOSES_APPEND, position, salt), bytes]);
    position += CHUNK_HEADER_SIZE + bytes.length;
  }
}
