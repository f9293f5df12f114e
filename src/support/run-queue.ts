import { readdirSync, readFileSync } from 'node:fs';

const THREADS = '/proc/self/task';

/**
 * How many of the process's other threads run or wait for a processor. Gives `undefined` where the system does not say.
 * The reads are synchronous, since the pool's threads would otherwise count for doing them.
 */
export function readRunQueue(): number | undefined {
  try {
    const stats = readdirSync(THREADS).map((thread) => readFileSync(`${THREADS}/${thread}/stat`, 'latin1'));
    // The state follows the thread's name, which is in brackets.
    return stats.filter((stat) => stat.startsWith(') R', stat.lastIndexOf(')'))).length - 1;
  } catch {
    return undefined;
  }
}
