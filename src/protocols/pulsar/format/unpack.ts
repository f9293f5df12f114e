import { describeError } from '../../../support/errors.ts';
import type { Unpacked } from '../../shared/batches/unpacked.ts';
import { BatchLayout } from './batch.ts';
import { COMPRESSIONS, decompress } from './compression.ts';
import { isChunk, type Metadata } from './entry.ts';

export type UnpackedEntry = Unpacked<BatchLayout>;

export function unpack(metadata: Metadata, stored: Buffer, span: number): UnpackedEntry {
  if (metadata.encryptionKeys.length > 0) return { fault: 'it is encrypted' };
  const { compression = 0, uncompressedSize = 0, batchSize } = metadata;
  if (isChunk(metadata)) {
    const codec = COMPRESSIONS[compression] ?? 'an unknown codec';
    return compression ? { fault: `it is part of ${uncompressedSize} bytes compressed with ${codec}` } : {};
  }
  try {
    const decompressed = compression ? decompress(compression, stored, uncompressedSize) : undefined;
    const layout = batchSize === undefined ? undefined : new BatchLayout(decompressed ?? stored, span);
    return { decompressed, layout };
  } catch (error) {
    return { fault: describeError(error) };
  }
}
