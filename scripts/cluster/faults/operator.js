// The commands that docs/guides/machines.md gives an operator.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from '@nats-io/transport-node';
import { run } from '../../bench/processes.js';
import { LOGIN } from './login.js';

const PATIENCE_MS = 60_000;
const SYSTEM_LOGIN = { user: 'system', pass: LOGIN.password };

/** For each NATS server's configuration. Only this account may remove a server. */
export const SYSTEM_ACCOUNT = { accounts: { $SYS: { users: [SYSTEM_LOGIN] } } };

/** Repeats `attempt` until it no longer throws. */
export async function insist(attempt) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(250)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Runs the command `main` against a machine's node. */
export function keyway(main, { host, ports }, ...words) {
  const url = `http://${LOGIN.user}:${LOGIN.password}@${host}:${ports.http}`;
  return run(`keyway ${words.join(' ')}`, process.execPath, [main, ...words, `--url=${url}`]);
}

/** Makes a request of JetStream's API through a machine's server. Those about servers need the system account. */
export async function askJetStream({ natsUrl }, subject, request = {}) {
  const connection = await connect({ servers: natsUrl, ...(subject.startsWith('SERVER.') && SYSTEM_LOGIN) });
  try {
    const answer = (
      await connection.request(`$JS.API.${subject}`, JSON.stringify(request), { timeout: 5000 })
    ).json();
    if (answer.error) throw new Error(`${subject}: ${answer.error.description}`);
    return answer;
  } finally {
    await connection.close();
  }
}

export async function streamsOn({ monitorUrl }) {
  return (await (await fetch(`${monitorUrl}/jsz`)).json()).streams;
}
