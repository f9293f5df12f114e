import { StorageError } from '../../support/errors.ts';
import type { StorageContext } from '../context.ts';
import type { Journal } from '../journal/journal.ts';
import { Caches } from '../log/caches.ts';
import { LogStore } from '../log/log-store.ts';

type ReadableJournal = Pick<Journal, 'checkpoint' | 'segments' | 'read' | 'scan'>;

/** Recovers a journal's logs in memory. The store does no housekeeping, and what is done to its logs is never written. */
export async function openReadOnly(
  name: string,
  source: ReadableJournal,
  context: StorageContext,
  acksEnd?: number,
): Promise<LogStore> {
  const refuse = (): Promise<never> =>
    Promise.reject(new StorageError(`journal '${name}' is only being read`));
  const journal: Journal = {
    checkpoint: source.checkpoint,
    segments: source.segments,
    read: (extent, scratch) => source.read(extent, scratch),
    scan: (from) => source.scan(from),
    append: refuse,
    trim: refuse,
    close: async () => {},
  };
  const caches = new Caches(context.sizes);
  const store = await LogStore.open({ name, journal, context, space: context.space, caches, acksEnd });
  await store.close(false);
  return store;
}
