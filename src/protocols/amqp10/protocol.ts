import type { StoredFormat } from '../shared/protocol.ts';
import { AMQP10_FORMAT } from './format/format.ts';

export const AMQP_10 = {
  format: AMQP10_FORMAT,
  loadView: async () => (await import('./format/amqp10-message.ts')).Amqp10Message,
} satisfies StoredFormat;
