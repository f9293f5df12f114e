// A dialog shows what its action will destroy or deliver.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { bodies, drain, publish, range } from '../support/amqp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { openConsole } from './browser.ts';

test('Purge and Delete count the messages that wait for a retry or to be dead-lettered', async (t) => {
  const { channel, enter, page, see, press, dialog } = await openConsole(t);
  await channel.assertQueue('q', {
    arguments: {
      'x-queue-type': 'quorum',
      'x-delayed-retry-type': 'all',
      'x-delayed-retry-min': 600_000,
      'x-dead-letter-exchange': 'missing',
      'x-dead-letter-strategy': 'at-least-once',
      'x-overflow': 'reject-publish',
    },
  });
  await publish(channel, '', 'q', range(3, String));
  for (const requeue of [true, true, false]) channel.reject(await channel.get('q'), requeue);
  await enter('queues/%2F/q');
  await press('Purge');
  for (const text of [
    '3 messages',
    '2 messages waiting for a retry',
    '1 message waiting to be dead-lettered',
  ])
    await see(text, dialog);
  await page.keyboard.press('Enter');
  await dialog.waitFor({ state: 'detached' });
  await press('Delete');
  await see('3 messages', dialog);
});

test('Replay and Undo show the age and contents of held messages', async (t) => {
  const { channel, enter, visit, page, see, press, dialog } = await openConsole(t);
  await channel.assertQueue('q');
  await channel.bindQueue('q', 'amq.topic', '#');
  await channel.unbindQueue('q', 'amq.topic', '#');
  await publish(channel, 'amq.topic', 'control', ['shut down']);
  await enter('');
  for (const [place, action] of Object.entries({ held: 'Replay', 'queues/%2F/q?tab=bindings': 'Undo' })) {
    await visit(place);
    await press(action);
    await see('The oldest of these has been held for', dialog);
    await see('shut down', dialog);
    await page.keyboard.press('Escape');
    await dialog.waitFor({ state: 'detached' });
  }
});

test('an action takes no more than its dialog showed', async (t) => {
  const { api, channel, enter, visit, see, press, confirm, dialog } = await openConsole(t);
  await channel.assertQueue('q');
  await publish(channel, '', 'q', ['old']);
  await enter('queues/%2F/q');
  await press('Purge');
  await see('It destroys 1 message.', dialog);
  await publish(channel, '', 'q', ['new']);
  await confirm('Purge');
  assert.deepEqual(bodies(await drain(channel, 'q')), ['new']);

  await press('Delete');
  await see("Delete the queue 'q' in '/'?", dialog);
  await see('It is empty', dialog);
  await publish(channel, '', 'q', ['late']);
  await press('Delete', dialog);
  await see('it would do more than was shown', dialog);
  await see('It destroys 1 message.', dialog);
  await publish(channel, '', 'q', ['later']);
  await confirm('Delete');
  assert.deepEqual(await api.get('/queues'), []);

  await publish(channel, 'amq.topic', 'old', ['old']);
  await visit('held');
  await press('Drop');
  await see('It destroys 1 held message.', dialog);
  await publish(channel, 'amq.topic', 'new', ['new']);
  await confirm('Drop');
  assert.deepEqual(
    (await api.get('/keyway/held/%2F')).map((row) => row.routingKey),
    ['new'],
  );
});

test('a dialog closes when a refresh gives its button another subject', async (t) => {
  const { api, channel, enter, page, see, press, dialog } = await openConsole(t);
  await api.put('/vhosts/other');
  await publish(channel, 'amq.topic', 'lost', ['a']);
  await enter('held');
  await press('Drop');
  await see('It destroys 1 held message.', dialog);
  const message = {
    properties: { delivery_mode: 2 },
    routing_key: 'lost',
    payload: 'b',
    payload_encoding: 'string',
  };
  await api.post('/exchanges/other/amq.topic/publish', { ...message, mandatory: false });
  await api.delete('/keyway/held/%2F', 200);
  await page.evaluate(() => document.dispatchEvent(new Event('visibilitychange')));
  await dialog.waitFor({ state: 'detached' });
  await press('Drop');
  await see("Drop held messages in 'other'?", dialog);
});

test('during a rolling upgrade, a dialog says that it cannot count, and still goes ahead', async (t) => {
  const { api, server, channel, enter, see, press, confirm, dialog } = await openConsole(t);
  await channel.assertQueue('q');
  Object.assign(server.broker.cluster, { featureLevel: 1 });
  await enter('queues/%2F/q');
  for (const action of ['Purge', 'Delete']) {
    await publish(channel, '', 'q', ['a']);
    assert.equal((await channel.checkQueue('q')).messageCount, 1);
    await press(action);
    await see('cannot be counted until every node has been upgraded', dialog);
    await confirm(action);
  }
  assert.deepEqual(await api.get('/queues'), []);
});

test('deleting an exchange or a user names what goes with it, and a partition is deleted only with its whole', async (t) => {
  const { api, addUser, channel, enter, visit, page, card, row, see, press, follow, confirm, dialog } =
    await openConsole(t);
  await channel.assertExchange('x', 'topic');
  await channel.assertExchange('main', 'topic', { alternateExchange: 'x' });
  await channel.bindExchange('x', 'amq.topic', 'a');
  await publish(channel, 'x', 'lost', ['a']);
  await enter('exchanges/%2F/x');
  await press('Delete');
  for (const text of ['1 binding from amq.topic', 'without an alternate exchange: main', '1 held message'])
    await see(text, dialog);
  await press('Cancel', dialog);

  const ends = { 'src-uri': 'amqp://', 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
  await addUser('ann', ['policymaker']).put('/parameters/shovel/%2F/mover', { value: ends });
  await visit('users');
  await press('Delete', row('ann', card('Accounts')));
  await see('It stops 1 link: mover.', dialog);
  await press('Cancel', dialog);

  await visit('super-streams');
  await press('Add super stream');
  await confirm('Add super stream', { Name: 'orders', 'Greatest age': '7D' });
  assert.deepEqual((await api.get('/queues/%2F/orders-1')).arguments['x-max-age'], '7D');
  await publish(channel, 'orders', '1', ['a', 'b']);
  await follow('orders-1');
  await see('This is part of the super stream orders');
  await page.getByRole('button', { name: 'Publish' }).waitFor();
  assert.equal(await page.getByRole('button', { name: 'Delete' }).count(), 0);
  await follow('orders');
  await press('Delete');
  for (const text of ['3 queues: orders-0, orders-1, orders-2', 'It destroys 2 messages'])
    await see(text, dialog);
  await confirm('Delete');
  await see('There are no super streams');
});

test('an import names what it replaces, reads a file anew, and refuses one that is not UTF-8', async (t) => {
  const { api, addUser, enter, page, row, see, press, confirm } = await openConsole(t);
  addUser('ann', []);
  const file = join(temporaryDirectory(), 'definitions.json');
  const choose = (definitions, encoding) => {
    writeFileSync(file, JSON.stringify(definitions), encoding);
    return page.getByLabel('A file of definitions').setInputFiles(file);
  };
  await enter('definitions');
  await choose({ queues: [{ vhost: '/', name: 'café' }] }, 'latin1');
  await see('not JSON in UTF-8');
  await choose({ users: [{ name: 'ann', password: 'another' }] });
  await see('password', row('ann'));
  await choose({ queues: [{ vhost: '/', name: 'café' }] });
  await see('It replaces nothing');
  await press('Import');
  await confirm('Import');
  await api.get('/queues/%2F/caf%C3%A9');
});
