import type { ServedProtocol } from '../../http/context.ts';
import type { Protocol } from '../shared/protocol.ts';
import { STREAM_FORMAT } from './format/format.ts';

export const STREAM = {
  name: 'stream' as const,
  tlsName: 'streamTls' as const,
  title: 'RabbitMQ Stream',
  metricsLabel: 'stream',
  scheme: 'rabbitmq-stream',
  tlsScheme: 'rabbitmq-stream+tls',
  hasCredentialsInUrl: true,
  format: STREAM_FORMAT,
  loadView: async () => (await import('./format/stream-message.ts')).StreamMessage,
  loadHandler: async () => (await import('./door/connection.ts')).StreamHandler,
} satisfies Protocol & ServedProtocol;
