// The checks of the origin before a migration finishes. `--force` skips them all.
import { counted } from '../../../../support/counted.ts';
import type { Context } from '../../client/command.ts';
import type { OriginDepth, OriginBroker } from './origin.ts';
import type { MigrationPlan } from './plan.ts';
import { countRunningShovels, describe } from './shovels.ts';

/** Whatever a remaining client published after the migration would stay at the origin. */
export async function checkNoClients({ api, out }: Context, origin: OriginBroker): Promise<void> {
  const { listed, listedLinks, unlisted } = await origin.clients(await countRunningShovels(api));
  if (unlisted === undefined)
    throw new Error(
      `${origin.base} does not say how many clients it has: see that they have switched, and pass --force`,
    );
  const count = listed.length - listedLinks + unlisted;
  if (count === 0) return;
  for (const { name, user } of listed) out.warn(`still connected: ${name}, as '${user}'`);
  if (listedLinks > 0) out.warn(`that list includes ${counted(listedLinks, 'shovel')} of this migration`);
  if (unlisted > 0)
    out.warn(
      `still connected: ${unlisted} that its API does not list. Run rabbitmqctl list_connections there`,
    );

  throw new Error(`${origin.base} still has ${counted(count, 'client')}: switch them, or pass --force`);
}

export function checkNothingStranded(
  { out }: Context,
  origin: OriginBroker,
  { stranded }: MigrationPlan,
): void {
  for (const messages of stranded) out.warn(`would stay there: ${messages}`);
  if (stranded.length > 0)
    throw new Error(`${origin.base} has messages that no shovel moves: take them out there, or pass --force`);
}

/** Whatever a remaining link brought in after the migration would stay at the origin. */
export function checkNoLinks({ out }: Context, origin: OriginBroker, { runningThere }: MigrationPlan): void {
  for (const link of runningThere) out.warn(`still set there: ${link}`);
  if (runningThere.length > 0)
    throw new Error(
      `${origin.base} still has ${counted(runningThere.length, 'link')}. All that Keyway supports now run here too: clear them there and run this again, or pass --force`,
    );
}

/** A line for each delayed exchange and queue that the origin does not say is empty. Streams keep what was copied. */
export async function findLeft(origin: OriginBroker, { abandoned }: MigrationPlan): Promise<string[]> {
  const linesOf = (subject: string, { messages }: OriginDepth, why: string): string[] => {
    if (typeof messages !== 'number') return [`${subject}: the origin does not say how many messages it has`];
    return messages === 0 ? [] : [`${subject}: ${messages} left at the origin, ${why}`];
  };
  const excused = new Set(abandoned.map(describe));
  // Delayed exchanges are counted first, since their messages move on to the queues.
  const delayed = (await origin.delayedDepths()).flatMap((depth) =>
    linesOf(`exchange '${depth.name}' in vhost '${depth.vhost}'`, depth, 'not yet due'),
  );
  const queued = (await origin.depths()).flatMap((depth) => {
    const subject = describe({ vhost: depth.vhost, queue: depth.name });
    return depth.type === 'stream' || excused.has(subject) ? [] : linesOf(subject, depth, 'perhaps unacked');
  });
  return [...delayed, ...queued];
}
