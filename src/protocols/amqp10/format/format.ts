import type { Format } from '../../../message/message.ts';

export const AMQP10_FORMAT: Format = { id: 3, name: 'amqp', featureLevel: 2 };
