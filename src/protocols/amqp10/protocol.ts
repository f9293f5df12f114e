import type { GuestProtocol } from '../shared/protocol.ts';
import { AMQP10_FORMAT } from './format/format.ts';

export const AMQP_10: GuestProtocol = {
  name: 'amqp10',
  title: 'AMQP 1-0',
  metricsLabel: 'amqp10',
  host: 'amqp',
  // After `AMQP` come the layer, which is plain, TLS or SASL, and the version.
  isGreeting: (firstBytes) => /^414d51500[023]010000$/.test(firstBytes.toString('hex')),
  format: AMQP10_FORMAT,
  loadView: async () => (await import('./format/amqp10-message.ts')).Amqp10Message,
  loadHandler: async () => (await import('./door/connection.ts')).Amqp10Handler,
};
