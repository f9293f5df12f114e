// What a broker loads decides its time to start and its idle memory. The tests build on each other, in one process.
import assert from 'node:assert/strict';
import { Session } from 'node:inspector';
import { test } from 'node:test';
import { startBroker } from '../../src/index.ts';
import { Server } from '../../src/server/server.ts';
import { SERVE_DEFAULTS, withDefaults } from '../../src/server/settings.ts';

const urls: string[] = [];
const session = new Session();
session.connect();
session.on('Debugger.scriptParsed', ({ params }) => urls.push(params.url));
session.post('Debugger.enable');

/** The first group of `pattern` in the URL of each script that this process has loaded. */
const loaded = (pattern: RegExp) => [...new Set(urls.flatMap((url) => pattern.exec(url)?.[1] ?? []))].sort();
const doors = () => loaded(/\/src\/protocols\/(\w+)\/(?:door|codec)\//);
const packages = () => loaded(/.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/);
const optionalParts = () =>
  loaded(/\/src\/(cluster|http\/app|links\/supervisor|protocols\/shared\/(?:threads|websocket))\b/);

test('an embedded broker starts with no door loaded, and with few packages', async (t) => {
  const broker = await startBroker();
  t.after(() => broker.close());
  assert.deepEqual([doors(), optionalParts()], [[], []]);
  assert.deepEqual(
    packages().filter((name) => !name.startsWith('@node-rs/crc32')),
    ['@eslint-community/regexpp', 'fastest-levenshtein', 'lru-cache', 'murmurhash', 'tinyqueue'],
  );
});

test('`keyway serve` preloads only the doors that are on', async () => {
  await Server.preload(withDefaults({ pulsarPort: 'off', httpPort: 'off' }, SERVE_DEFAULTS));
  assert.deepEqual([doors(), optionalParts()], [['amqp091'], []]);

  await Server.preload(withDefaults({}, SERVE_DEFAULTS));
  assert.deepEqual([doors(), optionalParts()], [['amqp091', 'pulsar'], ['http/app']]);
  assert.deepEqual(
    packages().filter((name) => /^(@aws-sdk|@nats-io|jose|ldapts|tar-stream)/.test(name)),
    [],
  );
});
