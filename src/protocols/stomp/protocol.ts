import { AMQP_091 } from '../amqp091/protocol.ts';
import type { Protocol } from '../shared/protocol.ts';

export const STOMP = {
  name: 'stomp' as const,
  tlsName: 'stomps' as const,
  title: 'STOMP',
  metricsLabel: 'stomp',
  scheme: 'stomp',
  tlsScheme: 'stomp+ssl',
  webSocket: { subprotocols: ['v12.stomp', 'v11.stomp', 'v10.stomp'], isDefault: true },
  // STOMP's headers are defined by the AMQP properties that they stand for, so its messages need no format of their own.
  format: AMQP_091.format,
  loadView: AMQP_091.loadView,
  loadHandler: async () => (await import('./door/connection.ts')).StompHandler,
} satisfies Protocol;
