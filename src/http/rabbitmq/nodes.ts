import { availableParallelism } from 'node:os';
import type { HttpContext } from '../context.ts';
import { readDescriptors } from '../descriptors.ts';
import { notFound } from '../errors.ts';
import { type Api, monitoring, show } from './api.ts';
import { NODE } from './identity.ts';

export interface Listener {
  readonly node: string;
  readonly protocol: string;
  readonly ip_address: string;
  readonly port: number;
}

export function listenersOf({ host, isSecure, ports }: HttpContext): Listener[] {
  const { amqp, pulsar, http } = ports();
  const byProtocol = isSecure
    ? { 'amqp/ssl': amqp, 'pulsar/ssl': pulsar, https: http }
    : { amqp, pulsar, http };
  return Object.entries(byProtocol).map(([protocol, port]) => ({
    node: NODE,
    protocol,
    ip_address: host,
    port: port as number,
  }));
}

export function addNodeRoutes({ routes, context }: Api): void {
  routes
    .get('/nodes', monitoring, async (c) => show(c, [await describeNode(context)]))
    .get('/nodes/:name', monitoring, async (c) => {
      if (c.req.param('name') !== NODE) throw notFound();
      return show(c, await describeNode(context));
    });
}

async function describeNode({ broker, memoryLimit, diskFreeLimit }: HttpContext): Promise<object> {
  const { alarms, clock, storage } = broker;
  const descriptors = await readDescriptors();
  return {
    name: NODE,
    type: 'disc',
    running: true,
    being_drained: false,
    partitions: [],
    uptime: Math.floor(clock.now() - broker.startedAt),
    os_pid: String(process.pid),
    processors: availableParallelism(),
    mem_used: process.memoryUsage.rss(),
    mem_limit: Math.floor(memoryLimit),
    mem_alarm: alarms.isMemoryLow,
    // A broker in memory has no end of disk, which JSON cannot say.
    disk_free: Math.min(await storage.freeBytes(), Number.MAX_SAFE_INTEGER),
    disk_free_limit: diskFreeLimit,
    disk_free_alarm: alarms.reason === 'low on disk',
    fd_used: descriptors?.open ?? 0,
    fd_total: descriptors?.limit ?? 0,
    rates_mode: 'basic',
    // These describe Erlang's runtime, and strict clients need them.
    run_queue: 0,
    proc_used: 0,
    proc_total: 0,
    enabled_plugins: [],
  };
}
