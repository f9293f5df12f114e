import type { Protocol } from '../shared/protocol.ts';
import { AMQP_FORMAT } from './format/format.ts';

export const AMQP_091 = {
  name: 'amqp' as const,
  tlsName: 'amqps' as const,
  title: 'AMQP 0-9-1',
  metricsLabel: 'amqp091',
  defaultPort: 5672,
  scheme: 'amqp',
  tlsScheme: 'amqps',
  hasCredentialsInUrl: true,
  format: AMQP_FORMAT,
  loadView: async () => (await import('./format/amqp-message.ts')).AmqpMessage,
  loadHandler: async () => (await import('./door/connection.ts')).AmqpHandler,
} satisfies Protocol;
