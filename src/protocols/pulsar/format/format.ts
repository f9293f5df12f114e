import type { Format } from '../../../message/message.ts';

export const PULSAR_FORMAT: Format = { id: 2, name: 'pulsar', featureLevel: 2 };
