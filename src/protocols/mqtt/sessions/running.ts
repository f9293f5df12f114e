import type { Sessions } from './sessions.ts';

/** Each broker's MQTT sessions. A broker that has no use for MQTT has no entry, and has loaded none of the code. */
export const SESSIONS = new WeakMap<object, Sessions>();
