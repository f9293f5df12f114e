import { setTimeout as sleep } from 'node:timers/promises';
import { hasErrorCode } from '../../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand } from '../client/command.ts';
import { withProgress } from '../client/progress.ts';

const POLL_EVERY_MS = 50;

export const NODE_COMMANDS: ClientCommand[] = [
  {
    usage: 'stop',
    summary: 'stop the node on this machine, and wait for at most --timeout until its process has ended',
    help: 'It needs the control socket, in KEYWAY_CONTROL_SOCKET.',
    async run({ api, out }) {
      const { pid } = await api.post<{ pid: number }>('/keyway/node/stop', {});
      await withProgress(out, { label: 'Stopping' }, () => awaitExit(pid, api.endpoint.timeoutSeconds));
      return 'The node has stopped.';
    },
  },
  {
    usage: 'drain <node>',
    summary: "move a node's replicated queues and its links to the others",
    help: 'Its classic queues and its clients stay. It stays drained over a restart, until it is revived.',
    async run({ api, out }, [node]) {
      await withProgress(out, { label: 'Draining' }, () => api.post(route`/keyway/nodes/${node}/drain`, {}));
      return `Drained node '${node}'.`;
    },
  },
  {
    usage: 'revive <node>',
    summary: 'give a drained node its share again',
    async run({ api, out }, [node]) {
      await withProgress(out, { label: 'Reviving' }, () => api.post(route`/keyway/nodes/${node}/revive`, {}));
      return `Revived node '${node}'.`;
    },
  },
  {
    usage: 'forget_cluster_node <node>',
    summary: 'remove a node that is down, and delete the classic queues on it',
    async run({ api }, [node]) {
      await api.delete(route`/keyway/nodes/${node}`);
      return `Forgot node '${node}'.`;
    },
  },
];

/** The data directory stays locked until the process has ended, which is some time after its ports have closed. */
async function awaitExit(pid: number, timeoutSeconds: number): Promise<void> {
  const deadline = performance.now() + timeoutSeconds * 1000;
  for (; isRunning(pid); await sleep(POLL_EVERY_MS))
    if (performance.now() > deadline)
      throw new Error(`the node is stopping, but process ${pid} has not ended in ${timeoutSeconds} s`);
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return !hasErrorCode(error, 'ESRCH');
  }
}
