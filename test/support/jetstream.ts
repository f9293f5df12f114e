import assert from 'node:assert/strict';
import { JetStream } from '../../src/cluster/jetstream/jetstream.ts';
import { managerFor, NatsStreams } from '../../src/cluster/jetstream/nats-streams.ts';
import { connectToNats } from '../../src/cluster/jetstream/nats.ts';
import type { WriteGuard } from '../../src/cluster/transport.ts';
import { Waiters } from '../../src/cluster/waiters.ts';
import { SystemClock } from '../../src/server/system-clock.ts';
import { SILENT } from '../../src/support/logger.ts';

const UNGUARDED: WriteGuard = { beforeAppend: async () => {}, afterAppend: async () => {} };

export const newWaiters = () => new Waiters(new SystemClock());

/** Connects to NATS as a node does. */
export const connectAsNode = (settings, waiters = newWaiters(), logger = SILENT) =>
  connectToNats(settings, 'test', waiters, { logger, onFailure: assert.ifError });

export async function jetStreamOn(connection, guard = UNGUARDED, waiters = newWaiters()) {
  const streams = new NatsStreams(connection, await managerFor(connection));
  return new JetStream({ streams, maxPayloadBytes: connection.info.max_payload }, guard, waiters, SILENT);
}
