// The console on three nodes and three NATS servers.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openNodes } from '../cluster/api-scene.ts';
import { publish, range } from '../support/amqp.ts';
import { openPage } from './browser.ts';

test("one node's console counts and changes what the others have, and says what is down", async (t) => {
  const [a, b, c] = await openNodes(t);
  const { page, visit, logIn, card, row, see, press, confirm, dialog } = await openPage(
    t,
    new URL(a.httpUrl).origin,
  );
  await b.own('%2F', 'far');
  const channel = await c.channel(t);
  await channel.assertQueue('classic', { arguments: { 'x-queue-leader-locator': 'client-local' } });
  await channel.assertQueue('own', { exclusive: true });
  for (const queue of ['far', 'classic', 'own']) await publish(channel, '', queue, range(3, String));
  await publish(channel, 'amq.topic', 'lost', ['a']);

  await visit('queues/%2F/far?tab=settings');
  await logIn();
  await card('Placement').getByText('current').nth(2).waitFor();
  await press('Purge');
  await see('It destroys 3 messages.', dialog);
  await publish(channel, '', 'far', ['new']);
  await confirm('Purge');
  assert.equal((await channel.checkQueue('far')).messageCount, 1);
  await visit('held');
  await press('Drop');
  await see('It destroys 1 held message.', dialog);
  await confirm('Drop');
  await visit('connections');
  await press('Close');
  for (const text of ['1 exclusive queue: own', 'It destroys 3 messages.']) await see(text, dialog);
  await confirm('Close it');
  await visit('vhosts');
  await press('Delete');
  await see('It destroys 4 messages.', dialog);
  await press('Cancel', dialog);

  await Promise.all([c.node.stop(), c.nats.stop()]);
  await visit('');
  for (const title of ['Nodes', 'NATS servers']) await see('down', card(title));
  await visit('queues');
  await see('2 of 3 replicas', row('far'));
  await visit('queues/%2F/classic');
  await see('This queue is down');
  assert.equal(await page.getByRole('button', { name: /Purge|Publish/ }).count(), 0);
  await press('Delete');
  await see('It destroys an unknown number of messages.', dialog);
  await confirm('Delete');
  await a.api.get('/queues/%2F/classic', 404);
});
