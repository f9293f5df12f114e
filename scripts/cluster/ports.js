import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';

/** Below the ports that the kernel hands out, so that a server which restarts finds its port still free. */
const RANGE = [10_000, 32_000];

/** The ports of the first machine, if it is alone on its address. */
export const USUAL_PORTS = {
  amqp: 5672,
  pulsar: 6650,
  stream: 5552,
  mqtt: 1883,
  stomp: 61613,
  http: 15672,
  nats: 4222,
  route: 6222,
  monitor: 8222,
};

export const mapPorts = (make) =>
  Object.fromEntries(Object.entries(USUAL_PORTS).map(([name, port], index) => [name, make(port, index)]));

/** A set of free loopback ports for each of `count` machines. */
export async function freePorts(count) {
  const each = Object.keys(USUAL_PORTS).length;
  for (;;) {
    const first = randomInt(...RANGE);
    const sets = Array.from({ length: count }, (_, set) =>
      mapPorts((_, index) => first + set * each + index),
    );
    const areFree = await Promise.all(sets.flatMap(Object.values).map(isFree));
    if (areFree.every(Boolean)) return sets;
  }
}

function isFree(port) {
  return new Promise((resolve) => {
    const server = createServer().on('error', () => resolve(false));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
  });
}
