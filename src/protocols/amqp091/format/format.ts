import type { Format } from '../../../message/message.ts';

export const AMQP_FORMAT: Format = { id: 1, name: 'amqp', featureLevel: 1 };
