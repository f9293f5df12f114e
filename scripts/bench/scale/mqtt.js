// What idle MQTT subscribers cost.
import { readDescriptorLimit } from '../../../dist/support/descriptor-limit.js';
import { times } from '../../../dist/tools/bench/harness.js';
import { MqttClient } from '../mqtt.js';

const CONNECTIONS = 50_000;
const SPARE_DESCRIPTORS = 500;
const CONNECTING_AT_ONCE = 50;
/** The broker's first connections load its code and grow its heap's nursery, which is no cost of a connection. */
const WARM_UP = 2000;
/** Long enough for V8 to collect the garbage of connecting, as it does in an idle process. */
const SETTLING_MS = 30_000;
/** One address has too few ports. */
const SOURCE_ADDRESSES = 8;

/** Each client has a clean session and one subscription of its own at QoS 1. */
export async function mqttIdle(load, { scale }) {
  const count = Math.min(Math.ceil(scale * CONNECTIONS), readDescriptorLimit() - SPARE_DESCRIPTORS);
  await load.keyway.crashAndRestart({ KEYWAY_MQTT_PORT: '0' });
  const connectAll = async (total, use) => {
    let next = 0;
    const connectMore = async () => {
      for (let index; (index = next++) < total;) {
        const localAddress = `127.0.0.${1 + (index % SOURCE_ADDRESSES)}`;
        const options = { isClean: true, keepAliveSeconds: 3600, localAddress, onError: load.fail };
        const client = await MqttClient.open(load.keyway.mqttUrl, `device-${index}`, options);
        await client.subscribe(`devices/${index}/commands`);
        await use(client);
      }
    };
    await Promise.all(times(CONNECTING_AT_ONCE, connectMore));
    await load.sleep(SETTLING_MS);
    return load.residentMb;
  };
  const clients = [];
  try {
    const before = await connectAll(WARM_UP, (client) => client.close());
    const after = await connectAll(count, (client) => clients.push(client));
    const title = `resident memory for each of ${count.toLocaleString('en-US')} idle subscribers`;
    return [{ title, value: (1000 * (after - before)) / count, unit: 'KB', atMost: 12 }];
  } finally {
    for (const { socket } of clients) socket.destroy();
  }
}
