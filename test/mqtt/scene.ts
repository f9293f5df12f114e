import { httpRequest } from '../support/http.ts';
import { RawMqtt } from '../support/raw-mqtt.ts';
import { passwordOf, Site } from '../support/site.ts';

/** A `Site` with MQTT on, and with ways to reach that door and the list of sessions. */
export async function mqttSite(t, settings) {
  const site = await Site.open(t, { mqttPort: 0, ...settings });
  return Object.assign(site, {
    mqtt: (clientId, options) => RawMqtt.open(t, site.server.mqttUrl, clientId, options),
    tryMqtt: (clientId, options) => RawMqtt.try(t, site.server.mqttUrl, clientId, options),
    async api(method, path, user = 'guest', body) {
      const url = `${new URL(site.server.httpUrl).origin}${path}`;
      const { status, text } = await httpRequest(method, url, { login: `${user}:${passwordOf(user)}`, body });
      return status === 200 && path.startsWith('/api') ? JSON.parse(text) : text || status;
    },
    queueNames: () =>
      site.vhost.queues
        .values()
        .map(({ name }) => name)
        .sort(),
  });
}
