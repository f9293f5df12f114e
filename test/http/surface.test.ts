// Compares every route and field of the management API with a record of RabbitMQ 4.3's.
//
// To record again, start a fresh RabbitMQ with the management plugins for streams, shovels and federation, and run:
//
//   RECORD_FROM='amqp://guest:guest@127.0.0.1:5672 http://127.0.0.1:15672 rabbitmq-stream://127.0.0.1:5552' \
//     node scripts/test.js http/surface
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { startBroker } from '../../src/index.ts';
import { OMITTED_FIELDS, OMITTED_ROUTES } from './surface/omissions.ts';
import { survey } from './surface/survey.ts';

const RECORD = 'test/http/fixtures/rabbitmq-4.3-api.json';
/** RabbitMQ collects its statistics every five seconds, and needs two rounds for a rate. */
const STATISTICS_MS = 12_000;

if (process.env.RECORD_FROM !== undefined) {
  const [amqpUrl, httpUrl, streamUrl] = process.env.RECORD_FROM.split(' ');
  const recorded = await survey({ after }, { amqpUrl, httpUrl, streamUrl }, () => sleep(STATISTICS_MS));
  writeFileSync(RECORD, `${JSON.stringify(recorded, undefined, 2)}\n`);
}

const theirs = JSON.parse(readFileSync(RECORD, 'utf8'));
const broker = await startBroker({ streamPort: 0 });
const ours = await survey({ after }, broker);
after(() => broker.close());

const wordsOf = (text) => text.split(' ').filter(Boolean);

/** Every gap must have a reason, and every reason a gap. */
function assertExplained(gaps, omissions) {
  const unexplained = gaps.filter((gap) => !omissions.some(([pattern]) => pattern.test(gap)));
  if (process.env.GAPS) writeFileSync(process.env.GAPS, unexplained.join('\n') + '\n', { flag: 'a' });
  assert.deepEqual(unexplained, []);
  const stale = omissions.filter(([pattern]) => !gaps.some((gap) => pattern.test(gap)));
  assert.deepEqual(stale, []);
}

test('each route of RabbitMQ is served, or left out for a stated reason', () => {
  assert.deepEqual(Object.keys(theirs), Object.keys(ours), 'the record is of another list of routes');
  const gaps = Object.entries(theirs).flatMap(([route, { methods, status }]) =>
    wordsOf(methods)
      .filter((method) =>
        method === 'GET'
          ? status === 200 && ours[route].status !== 200
          : !ours[route].methods.includes(method),
      )
      .map((method) => `${method} ${route}`),
  );
  assertExplained(gaps, OMITTED_ROUTES);
});

test('each field of RabbitMQ is given with the same type, or left out for a stated reason', () => {
  const gaps = Object.entries(theirs).flatMap(([route, { fields }]) => {
    if (ours[route].status !== 200) return [];
    const own = wordsOf(ours[route].fields);
    const pathOf = (field) => field.slice(0, field.lastIndexOf(':'));
    const missing = wordsOf(fields).filter((field) => !own.some((each) => each.startsWith(field)));
    // A missing object stands for all of its fields.
    const outermost = missing.filter(
      (field) => !missing.some((outer) => field.startsWith(`${pathOf(outer)}.`)),
    );
    return outermost.map((field) => `${route} ${field}`);
  });
  assertExplained(gaps, OMITTED_FIELDS);
});
