import type { Format } from '../../../message/message.ts';

/** Batches of AMQP 1.0 messages, which other protocols know by that name. */
export const STREAM_FORMAT: Format = { id: 4, name: 'amqp', featureLevel: 2 };
