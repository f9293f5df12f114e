// The health checks of `rabbitmq-diagnostics`. Each exits with 0 only if the broker says that the check has passed.
import { once } from 'node:events';
import { connect } from 'node:net';
import type { OverviewJson } from '../../../http/answers.ts';
import { describeError } from '../../../support/errors.ts';
import { hostOf } from '../../../support/url-host.ts';
import { type ApiClient, route } from '../client/api.ts';
import type { ClientCommand } from '../client/command.ts';
import { choiceArgument, wholeNumber } from '../client/input.ts';

const UNITS = ['days', 'weeks', 'months', 'years'];

function check(usage: string, summary: string, pathOf: (...parameters: string[]) => string): ClientCommand {
  return {
    usage,
    summary: `succeed if ${summary}`,
    async run({ api }, parameters) {
      await api.get(`/health/checks${pathOf(...parameters)}`);
      return 'The check passed.';
    },
  };
}

export const CHECK_COMMANDS: ClientCommand[] = [
  check('check_running', 'the node is in service', () => '/is-in-service'),
  check('is_running', 'the node is in service', () => '/is-in-service'),
  check('check_alarms', "no node's alarm blocks publishers", () => '/alarms'),
  check('check_local_alarms', 'this node has no memory or disk alarm', () => '/local-alarms'),
  check('node_health_check', 'this node has no memory or disk alarm', () => '/local-alarms'),
  check('check_virtual_hosts', 'every virtual host is being served', () => '/virtual-hosts'),
  check(
    'check_if_node_is_quorum_critical',
    'the cluster can spare this node',
    () => '/node-is-quorum-critical',
  ),
  check(
    'check_port_listener <port>',
    'the node listens on the port',
    (port) => route`/port-listener/${wholeNumber(port, 'the port')}`,
  ),
  check(
    'check_protocol_listener <protocol>',
    'the node listens for the protocol',
    (name) => route`/protocol-listener/${name}`,
  ),
  {
    usage: 'check_certificate_expiration',
    summary: 'succeed if no certificate expires soon',
    options: {
      '--within <count>': 'how soon (default: 1)',
      '--unit <unit>': `${UNITS.join(', ')} (default: weeks)`,
    },
    async run({ api, options }) {
      const { within = '1', unit = 'weeks' } = options as { within?: string; unit?: string };
      await api.get(
        route`/health/checks/certificate-expiration/${wholeNumber(within, '--within')}/${choiceArgument(unit, '--unit', UNITS)}`,
      );
      return 'The check passed.';
    },
  },
  {
    usage: 'check_port_connectivity',
    summary: "succeed if each of the node's ports takes a connection from here",
    async run({ api }) {
      const { socketPath, base, timeoutSeconds } = api.endpoint;
      const listeners = await listenersOf(api);
      for (const { ip_address: address, port } of listeners) {
        // On the broker's machine, even the address that stands for all addresses leads to the port.
        await dial(socketPath === undefined ? hostOf(new URL(base)) : address, port, timeoutSeconds);
      }
      return `Connected to the ports ${listeners.map(({ port }) => port).join(', ')}.`;
    },
  },
  {
    usage: 'listeners',
    summary: "the node's ports",
    async run({ api, out }) {
      const listeners = await listenersOf(api);
      await out.record({ listeners: listeners.map(({ protocol, port }) => `${protocol}:${port}`) });
    },
  },
];

async function listenersOf(api: ApiClient): Promise<OverviewJson['listeners']> {
  const { node, listeners } = await api.get<OverviewJson>('/overview');
  return listeners.filter((listener) => listener.node === node);
}

async function dial(host: string, port: number, timeoutSeconds: number): Promise<void> {
  const socket = connect({ host, port, signal: AbortSignal.timeout(timeoutSeconds * 1000) });
  try {
    await once(socket, 'connect');
  } catch (error) {
    throw new Error(`cannot connect to ${host} port ${port}: ${describeError(error)}`, { cause: error });
  } finally {
    socket.destroy();
  }
}
