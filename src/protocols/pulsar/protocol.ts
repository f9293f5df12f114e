import type { ServedProtocol } from '../../http/context.ts';
import type { Protocol } from '../shared/protocol.ts';
import { PULSAR_FORMAT } from './format/format.ts';

export const PULSAR = {
  name: 'pulsar' as const,
  tlsName: 'pulsarTls' as const,
  title: 'Pulsar',
  metricsLabel: 'pulsar',
  defaultPort: 6650,
  scheme: 'pulsar',
  tlsScheme: 'pulsar+ssl',
  format: PULSAR_FORMAT,
  loadView: async () => (await import('./format/pulsar-message.ts')).PulsarMessage,
  loadHandler: async () => (await import('./door/connection.ts')).PulsarHandler,
  admin: {
    paths: ['/admin/*', '/lookup/*'],
    loadRoutes: async () => (await import('./admin/routes.ts')).pulsarRoutes,
  },
} satisfies Protocol & ServedProtocol;
