// Tries each row of docs/reference/limits.md. A trial is given the numbers in the row's value, and returns what the client was
// told past the edge, in one or several texts. Each text must contain something that the row quotes, and each quote
// must be in some text.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { AMQP_TRIALS } from './amqp-trials.ts';
import { AMQP10_TRIALS } from './amqp10-trials.ts';
import { BROKER_TRIALS } from './broker-trials.ts';
import { CappedBroker } from './capped-broker.ts';
import { EMBEDDED_TRIALS } from './embedded-trials.ts';
import { HTTP_TRIALS } from './http-trials.ts';
import { MQTT_TRIALS } from './mqtt-trials.ts';
import { PORT_TRIALS } from './port-trials.ts';
import { PULSAR_TRIALS } from './pulsar-trials.ts';
import { STOMP_TRIALS } from './stomp-trials.ts';
import { STREAM_TRIALS } from './stream-trials.ts';

const LONGEST_TRIAL_MS = 120_000;
const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, second: 1000, year: 365 * 86_400_000 };

const TRIALS = {
  ...PORT_TRIALS,
  ...BROKER_TRIALS,
  ...AMQP_TRIALS,
  ...AMQP10_TRIALS,
  ...PULSAR_TRIALS,
  ...STREAM_TRIALS,
  ...MQTT_TRIALS,
  ...STOMP_TRIALS,
  ...HTTP_TRIALS,
};

const [table] = /^\|.*?\n\n/ms.exec(readFileSync('docs/reference/limits.md', 'utf8'));
const rows = table
  .trim()
  .split('\n')
  .slice(2)
  .map((line) => {
    const [, , name, value, outcome] = line.split('|').map((cell) => cell.trim());
    return {
      name,
      numbers: Array.from(
        value.matchAll(/(\d+(?:,\d{3})*)(?: (KiB|MiB|second|year))?/g),
        ([, digits, unit]) => digits.replaceAll(',', '') * (UNITS[unit] ?? 1),
      ),
      quotes: Array.from(outcome.matchAll(/`(.+?)`/g), ([, quote]) => quote),
    };
  });

function checkTold(answer, quotes) {
  const told = [answer ?? []].flat().map(String);
  for (const quote of quotes)
    assert.ok(
      told.some((text) => text.includes(quote)),
      `no '${quote}' in: ${told.join()}`,
    );
  for (const text of told) assert.ok(text === '' || quotes.some((quote) => text.includes(quote)), text);
}

test('the table and the trials name the same limits', () => {
  assert.deepEqual(
    rows.map(({ name }) => name).sort(),
    Object.keys({ ...TRIALS, ...EMBEDDED_TRIALS }).sort(),
  );
});

describe('in this process', () => {
  for (const { name, numbers, quotes } of rows.filter((row) => row.name.endsWith('†'))) {
    test(name, { timeout: LONGEST_TRIAL_MS }, async (t) => {
      checkTold(await EMBEDDED_TRIALS[name](t, ...numbers), quotes);
    });
  }
});

describe('in a process of capped memory', { concurrency: 2 }, () => {
  for (const { name, numbers, quotes } of rows.filter((row) => !row.name.endsWith('†'))) {
    test(name, { timeout: LONGEST_TRIAL_MS }, async (t) => {
      const broker = await CappedBroker.start(t);
      checkTold(await TRIALS[name](broker, ...numbers), quotes);
      await broker.checkUnharmed();
    });
  }
});
