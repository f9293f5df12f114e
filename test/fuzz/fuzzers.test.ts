import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fuzz } from './fuzz.ts';

const BOTH = ['taken', 'refused'];

/** Each with its cases in a short run, and the outcomes that show it to reach past the first check. */
const FUZZERS = [
  ['amqp', 'frames', 3000, BOTH],
  ['amqp', 'methods', 5000, BOTH],
  ['amqp', 'tables', 5000, BOTH],
  ['amqp', 'properties', 3000, BOTH],
  [
    'amqp-conversations',
    'conversations',
    25,
    ['basic.deliver', 'basic.get-ok', 'channel.close', 'connection.close'],
  ],
  ['amqp10', 'messages', 2000, BOTH],
  ['amqp10', 'selectors', 2000, BOTH],
  ['amqp10', 'conversations', 10, ['transfer', 'disposition', 'detach', 'close']],
  ['mqtt', 'connects', 2000, BOTH],
  ['mqtt', 'conversations', 10, ['publish', 'puback', 'pubrec', 'suback', 'disconnect']],
  ['pulsar', 'commands', 5000, BOTH],
  ['pulsar', 'entries', 3000, [...BOTH, 'unreadable']],
  ['pulsar', 'compressions', 3000, BOTH],
  ['pulsar', 'schemas', 1500, BOTH],
  ['pulsar-conversations', 'conversations', 25, ['message', 'sendReceipt', 'sendError', 'error']],
  ['stream', 'batches', 3000, [...BOTH, 'unreadable']],
  ['stream', 'conversations', 10, ['deliver', 'publishConfirm', 'publishError', 'consumerUpdate', 'close']],
  ['stomp', 'frames', 2000, BOTH],
  ['stomp', 'webSocketFrames', 1000, BOTH],
  ['stomp', 'conversations', 8, ['MESSAGE', 'RECEIPT', 'ERROR']],
  ['disk', 'files', 80, BOTH],
  ['disk', 'records', 120, BOTH],
  ['disk', 'topology', 60, BOTH],
];

for (const [module, name, cases, expected] of FUZZERS) {
  const title = [module, name].join(' ');
  if (!title.includes(process.env.FUZZ_ONLY ?? '')) continue;
  test(title, async (t) => {
    const outcomes = await fuzz(t, module, name, cases);
    for (const outcome of process.env.FUZZ_SEED ? [] : expected)
      assert.ok(outcomes[outcome], `never ${outcome}`);
  });
}
