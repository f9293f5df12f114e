import assert from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { temporaryDirectory } from '../support/serve.ts';
import { scene } from './fixture.ts';

const queue = (name, more) => ({
  name,
  vhost: '/',
  durable: true,
  auto_delete: false,
  arguments: {},
  ...more,
});

test('definitions are checked, imported, and exported to a private file', async (t) => {
  const { cli } = await scene(t);
  const input = `\ufeff${JSON.stringify({ queues: [queue('tâches')] }, undefined, 2).replaceAll('\n', '\r\n')}`;
  assert.match(await cli.ok('import_definitions --dry-run', { input }), /would create: queues 1/);
  assert.deepEqual(await cli.json('list_queues'), []);
  await cli.ok('import_definitions -', { input });
  const file = join(temporaryDirectory(), 'out.json');
  await cli.ok(['export_definitions', file, '-p', '/']);
  assert.equal(statSync(file).mode & 0o777, 0o600);
  assert.equal(JSON.parse(readFileSync(file, 'utf8')).users, undefined);
  await cli.ok('add_vhost copy');
  await cli.ok(['import_definitions', file, '-p', 'copy']);
  assert.equal(await cli.ok('-s list_queues name -p copy'), 'tâches\n');
});

test('each error comes with its place, and nothing is imported', async (t) => {
  const { cli } = await scene(t);
  const queues = [
    queue('good'),
    queue('a', { vhost: 'none' }),
    queue('b', { arguments: { 'x-max-length': 'ten' } }),
  ];
  const said = await cli.fails(1, 'import_definitions', { input: JSON.stringify({ queues }) });
  assert.match(said, /queues\W1\b.*none.*\n.*queues\W2\b.*x-max-length.*\n.*nothing was imported/);
  assert.deepEqual(await cli.json('list_queues'), []);
});

test('a file that is not JSON is refused by its place, without quoting it', async (t) => {
  const { cli } = await scene(t);
  const refusal = (input) => cli.fails(1, 'import_definitions', { input });
  assert.equal(
    await refusal('{"users": [\n  {"password": plum}]}'),
    'keyway: standard input is not valid JSON at line 2, column 16\n',
  );
  assert.match(await refusal('{"queues": [],\n}'), /line 2, column 1/);
  assert.match(await refusal('{"queues": ["a'), /ends too soon/);
  assert.match(await refusal(Buffer.from('\ufeff{}', 'utf16le')), /UTF-8/);
});
