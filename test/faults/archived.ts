// What the tests of the archive and of erasing share: a broker with small sizes, and a search of all that it stores.
import assert from 'node:assert/strict';
import { basename } from 'node:path';
import { AUDIT_JOURNAL } from '../../src/storage/storage.ts';
import { consume, publish, range, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { DATA, newDisk, OwnClock, startRig } from './rig.ts';

export const LOCAL_BYTES = 10_000;
const PATIENCE_MS = 120_000;

const byText = (a, b) => a.localeCompare(b);

export const bodyAt = (label, index) => `<${label} ${index}>`.padEnd(200, '.');
export const bodiesOf = (label, count, first = 0) => range(count, (index) => bodyAt(label, first + index));

/** A disk, a store and a clock, which outlast the brokers that are started on them. */
export class Site {
  constructor(t, { disk = newDisk(1), store = new MemoryObjects(), clock = new OwnClock(20) } = {}) {
    Object.assign(this, { t, disk, store, clock });
  }

  get keys() {
    return [...this.store.objects.keys()].sort(byText);
  }

  async start(options) {
    const { t, disk, store, clock } = this;
    this.rig = await startRig(t, { disk, objectStore: store, clock, sizes: SMALL_SIZES, ...options });
    this.channel = await this.rig.channel();
    return this;
  }

  async crash() {
    this.disk.cutPower();
    await this.rig.kill();
  }

  declare(name, more) {
    const all = { 'x-queue-type': 'stream', 'x-local-max-bytes': LOCAL_BYTES, ...more };
    return this.channel.assertQueue(name, { arguments: JSON.parse(JSON.stringify(all)) });
  }

  publish(name, count, first = 0) {
    return publish(this.channel, '', name, bodiesOf(name, count, first));
  }

  /** Makes a stream most of which is only in the archive. */
  async fill(name, count = 300, more = {}) {
    await this.declare(name, more);
    await this.publish(name, count);
    await this.archived(name);
  }

  archived(name) {
    return until(async () => {
      const { local_bytes, archived_bytes } = await this.queue(name);
      return local_bytes <= LOCAL_BYTES && archived_bytes > 0;
    }, PATIENCE_MS);
  }

  queue(name) {
    return this.rig.http('GET', `queues/%2F/${name}`);
  }

  async read(name, count, from = 'first') {
    const channel = await this.rig.channel();
    await channel.prefetch(count);
    const consumer = await consume(channel, name, { arguments: { 'x-stream-offset': from } });
    await until(() => consumer.messages.length >= count, PATIENCE_MS);
    const messages = await consumer.take(count);
    await channel.close();
    return messages.map(({ content }) => String(content));
  }

  request(method, path, login = 'guest:guest') {
    return httpRequest(method, new URL(path, `${this.rig.httpUrl}/api/`), { login });
  }

  async metric(name) {
    const lines = (await this.request('GET', '/metrics')).text.split('\n');
    const line = lines.find((each) => each.startsWith(`${name} `));
    return line && Number(line.slice(name.length));
  }

  async findings(kind) {
    return (await this.rig.http('GET', 'keyway/doctor/%2F')).filter((finding) => finding.kind === kind);
  }

  finding(kind) {
    return until(async () => (await this.findings(kind))[0]);
  }

  /** The files and objects that have this text. */
  placesOf(text) {
    return [...this.disk.files(DATA), ...this.store.objects].flatMap(([place, bytes]) =>
      bytes.includes(text) ? place : [],
    );
  }
}

/**
 * Throws unless the sealed files, and the objects that this broker owns, are exactly those that some log needs. That
 * holds once a broker has been quiet for a while.
 */
export function assertNoOrphans(storage, files, { objects }) {
  const segments = [...storage.stores, storage.store(AUDIT_JOURNAL) ?? []]
    .flat()
    .flatMap(({ logs }) => [...logs.values()])
    .flatMap((log) => log.index.parts.filter(({ first, end }) => log.countLive(first, end) > 0))
    .map(({ segment }) => segment);
  const sorted = (names) => [...new Set(names)].sort(byText);
  const isOwn = (key) => key.startsWith(`${storage.context.archiveOwner}/`);
  assert.deepEqual(
    sorted([...files.keys()].filter((path) => path.endsWith('.sealed')).map((path) => basename(path))),
    sorted(segments.filter(({ isLocal }) => isLocal).map(({ name }) => `${name}.sealed`)),
  );
  const keys = segments.flatMap((segment) => (segment.archived ? segment.archiveKey : []));
  assert.deepEqual(sorted([...objects.keys()].filter(isOwn)), sorted(keys.filter(isOwn)));
}

/** Polls until `check` passes, and otherwise throws its last failure. */
export async function eventually(check) {
  const passes = () =>
    Promise.resolve()
      .then(check)
      .then(
        () => true,
        () => false,
      );
  await until(passes).catch(check);
}
