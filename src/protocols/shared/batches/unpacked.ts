import { LRUCache } from 'lru-cache';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { deriveOnce } from '../../../support/bytes/shared-bytes.ts';

/** What it takes to find a batch's messages. It keeps none of the stored bytes, and so may outlive their block. */
export interface Unpacked<Layout extends Sized> {
  /** The payload, if it was stored compressed. */
  readonly decompressed?: Buffer | undefined;
  /** Only a batch that can be split has a layout. In any other record, the first message has the whole payload. */
  readonly layout?: Layout | undefined;
  /** Why the record cannot be read. */
  readonly fault?: string;
}

interface Sized {
  readonly byteLength: number;
}

const cache = new LRUCache<string, Unpacked<Sized>>({ maxSize: 16 << 20, ttlAutopurge: true });
/** How long a batch that is too large for the cache stays there alone. Otherwise every turn would unpack it again. */
const OVERSIZED_STAY_MS = 10_000;
/** What a batch costs the cache besides its payload and its layout. */
const BYTES_PER_BATCH = 512;

/**
 * Each of a subscription's indexes and consumers looks into a batch in turn, and only the first reader has to unpack it.
 * The readers of a record that `isLarge` once decompressed share its bytes for as long as a socket is sending them.
 */
export function unpackOnce<Layout extends Sized>(
  key: string,
  { isBatch, isLarge }: { readonly isBatch: boolean; readonly isLarge: boolean },
  unpack: () => Unpacked<Layout>,
): Unpacked<Layout> {
  const cached = cache.get(key);
  if (cached !== undefined) return cached as Unpacked<Layout>;
  const unpacked = isLarge ? deriveOnce(key, unpack, (each) => each.decompressed ?? NO_BYTES) : unpack();
  if (!isBatch) return unpacked;
  const needed = BYTES_PER_BATCH + (unpacked.decompressed?.length ?? 0) + (unpacked.layout?.byteLength ?? 0);
  const size = Math.min(Math.ceil(needed), cache.maxSize);
  cache.set(key, unpacked, { size, ttl: size < needed ? OVERSIZED_STAY_MS : 0 });
  return unpacked;
}
