// A migration's state between runs. It is a global parameter, so that it is saved atomically with each import.
import { createHash } from 'node:crypto';
import { MIGRATION_LEDGER as LEDGER } from '../../../../support/migration-ledger.ts';
import { type ApiClient, type Item, route } from '../../client/api.ts';

export { LEDGER };

export interface MigrationLedger {
  readonly origin: string;
  /** From `drained` on no shovel may start, since a new shovel would copy its stream again. */
  readonly stage: 'moving' | 'drained' | 'finished';
  /** The fingerprints of the origin's definitions at the last import, separated by spaces. */
  readonly imported?: string;
}

export async function readLedger(api: ApiClient): Promise<MigrationLedger | undefined> {
  return (await api.find<{ value: MigrationLedger }>(route`/global-parameters/${LEDGER}`))?.value;
}

export function importWith(
  api: ApiClient,
  ledger: MigrationLedger,
  definitions: Record<string, Item[]> = {},
): Promise<unknown> {
  return api.post('/keyway/definitions', {
    ...definitions,
    global_parameters: [...(definitions.global_parameters ?? []), { name: LEDGER, value: ledger }],
  });
}

/** Sorts the keys first, since their order can differ between two exports. */
export function fingerprintOf(section: string, entry: Item): string {
  const text = JSON.stringify([section, entry], (_key, value: unknown) =>
    typeof value === 'object' && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value,
  );
  return createHash('sha256').update(text).digest('base64url').slice(0, 12);
}
