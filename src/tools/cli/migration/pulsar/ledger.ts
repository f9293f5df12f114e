// How far each namespace's migration has got, in a global parameter of its own.
import { type ApiClient, route } from '../../client/api.ts';
import type { PulsarAdmin } from './admin.ts';

export interface Brokers {
  readonly origin: PulsarAdmin;
  readonly keyway: PulsarAdmin;
  /** Keyway's management API. */
  readonly api: ApiClient;
}

/** From `placed` on nothing is copied, since a policy may have removed the copies that say where to go on from. */
export type Stage = 'copying' | 'placed' | 'finished';

const parameterOf = (namespace: string): string => `keyway-migrated:${namespace}`;

export interface Recorded {
  readonly stage: Stage;
  /** In the stage `placed`, the digest of the origin's topics as they were copied. */
  readonly digest?: string | undefined;
}

export const howToBeginAgain = (namespace: string): string =>
  `To move it anew, delete its topics on Keyway and run: keyway clear_global_parameter ${parameterOf(namespace)}`;

export async function readStage({ api, origin }: Brokers, namespace: string): Promise<Recorded> {
  const name = parameterOf(namespace);
  const found = await api.find<{ value: Recorded & { origin: string } }>(route`/global-parameters/${name}`);
  if (found === undefined) return { stage: 'copying' };
  // Another Pulsar's ids would be compared with those of the copies.
  if (found.value.origin !== origin.base)
    throw new Error(
      `${namespace} was copied from ${found.value.origin}. If that is the same Pulsar, run: keyway clear_global_parameter ${name}`,
    );
  return found.value;
}

export async function writeStage(
  { api, origin }: Brokers,
  namespace: string,
  stage: Stage,
  digest?: string,
): Promise<void> {
  await api.put(route`/global-parameters/${parameterOf(namespace)}`, {
    value: { origin: origin.base, stage, digest },
  });
}
