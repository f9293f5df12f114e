// Lists the state of a Keyway origin that neither definitions nor shovels carry over.
import type { HeldRowJson, LagJson } from '../../../../http/answers.ts';
import { counted } from '../../../../support/counted.ts';
import { route } from '../../client/api.ts';
import type { OriginBroker } from './origin.ts';
import { type Move, PREFIX } from './shovels.ts';

const PULSAR_STATE =
  "Pulsar's own metadata: tenants, what deduplication remembers, and each message's producer, sequence id, schema version and delivery time";

export async function listKeywayState(
  origin: OriginBroker,
  vhosts: readonly string[],
  moves: readonly Move[],
): Promise<{ held: string[]; metadata: string[] }> {
  const permitted = await origin.permittedVhosts(origin.user);
  const [held, cursors]: string[][] = [[], []];
  for (const vhost of vhosts) {
    const streams = new Set(
      moves.filter((move) => move.vhost === vhost && move.type === 'stream').map(({ queue }) => queue),
    );
    const rows = await origin.get<LagJson[]>(route`/keyway/lag/${vhost}`);
    for (const { queue, subscription } of rows)
      if (streams.has(queue) && !subscription.startsWith(`shovel-${PREFIX}`))
        cursors.push(`the cursor of '${subscription}' in stream '${queue}' in vhost '${vhost}'`);
    if (!permitted.has(vhost)) {
      held.push(`any held messages in vhost '${vhost}'`);
      continue;
    }
    const groups = await origin.get<HeldRowJson[]>(route`/keyway/held/${vhost}`);
    const count = groups.reduce((sum, { messages }) => sum + messages, 0);
    if (count > 0) held.push(`${counted(count, 'held message')} in vhost '${vhost}'`);
  }
  return { held, metadata: [...cursors, PULSAR_STATE] };
}
