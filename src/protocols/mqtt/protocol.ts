import type { ServedProtocol } from '../../http/context.ts';
import type { Protocol } from '../shared/protocol.ts';
import { MQTT_FORMAT } from './format/format.ts';
import { pendingWillsOf, recordsOf } from './sessions/records.ts';
import { SESSIONS } from './sessions/running.ts';

export const MQTT = {
  name: 'mqtt' as const,
  tlsName: 'mqtts' as const,
  title: 'MQTT',
  metricsLabel: 'mqtt',
  scheme: 'mqtt',
  tlsScheme: 'mqtts',
  hasCredentialsInUrl: true,
  webSocket: { subprotocols: ['mqtt', 'mqttv3.1'] },
  format: MQTT_FORMAT,
  loadView: async () => (await import('./format/mqtt-message.ts')).MqttMessage,
  loadHandler: async () => (await import('./door/connection.ts')).MqttHandler,
  // With the port off, stored sessions must still expire, and the other nodes of a cluster must still be answered.
  async start(broker, isListening) {
    const hasSessions = [...broker.vhosts.keys()].some(
      (vhost) => recordsOf(broker, vhost).items.size + pendingWillsOf(broker, vhost).items.size > 0,
    );
    if (!isListening && !hasSessions && !broker.cluster.isShared) return undefined;
    const sessions = new (await import('./sessions/sessions.ts')).Sessions(broker);
    SESSIONS.set(broker, sessions);
    return sessions;
  },
  admin: {
    paths: [],
    loadRoutes: async () => (await import('./admin/routes.ts')).mqttRoutes,
  },
} satisfies Protocol & ServedProtocol;
