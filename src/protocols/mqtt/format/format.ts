import type { Format } from '../../../message/message.ts';

export const MQTT_FORMAT: Format = { id: 5, name: 'mqtt', featureLevel: 2 };
