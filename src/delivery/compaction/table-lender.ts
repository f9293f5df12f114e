import type { StorageContext } from '../../storage/context.ts';
import { Semaphore } from '../../support/async/semaphore.ts';
import { KeyTable } from './key-table.ts';

interface Lending {
  readonly table: KeyTable;
  readonly turns: Semaphore;
  borrowers: number;
}

const lendings = new WeakMap<StorageContext, Lending>();

/** Lends a broker's one table of keys, empty, to one borrower at a time. The memory goes when the last is done. */
export async function withKeyTable<Result>(
  context: StorageContext,
  work: (table: KeyTable) => Promise<Result>,
): Promise<Result> {
  const lending = lendings.get(context) ?? {
    table: new KeyTable(context.sizes.keyTableBytes),
    turns: new Semaphore(1),
    borrowers: 0,
  };
  lendings.set(context, lending);
  lending.borrowers++;
  try {
    return await lending.turns.run(() => work(lending.table).finally(() => lending.table.clear()));
  } finally {
    if (--lending.borrowers === 0) lendings.delete(context);
  }
}
