import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CatchUpClock } from '../../src/tools/demo/catch-up-clock.ts';
import { names, STREAM } from '../http/management.ts';
import { publish, range, until } from '../support/amqp.ts';
import { openConsole } from './browser.ts';

const depthOf = async (channel, queue) => (await channel.checkQueue(queue)).messageCount;

test('no policy is set, deleted or imported before its losses have been shown', async (t) => {
  const { api, channel, enter, visit, page, dialog, row, see, press, fill, confirm } = await openConsole(t);
  for (const queue of ['jobs', 'mail']) await channel.assertQueue(queue);
  await publish(channel, '', 'jobs', range(30, String));
  await enter('policies');
  await press('Add policy');
  await fill({ Name: 'cap', Definition: '{"max-length": 5}' });
  await press('Preview', dialog);
  assert.ok(await dialog.getByLabel('Pattern').evaluate((input) => input.validity.valueMissing));
  await fill({ Pattern: '.*' });
  await page.keyboard.press('Enter');
  await see('1 queue would lose 25 messages.', dialog);
  assert.equal(await page.evaluate(() => document.activeElement.textContent), 'Cancel');

  await fill({ Definition: '{"max-length": 20}' });
  await press('Preview', dialog);
  await see('1 queue would lose 10 messages.', dialog);
  await publish(channel, '', 'mail', range(21, String));
  await press('Save', dialog);
  await see('it would do more than was shown', dialog);
  await see('beyond max-length 20: dropped', row('mail', dialog));
  assert.deepEqual(await api.get('/policies'), []);
  await confirm('Save');
  assert.deepEqual([await depthOf(channel, 'jobs'), await depthOf(channel, 'mail')], [20, 20]);

  const low = { vhost: '/', name: 'low', pattern: '^jobs$', priority: -1, definition: { 'max-length': 1 } };
  await api.put('/policies/%2F/low', low);
  await press('Delete', row('cap'));
  await see('1 queue would lose 19 messages.', dialog);
  await see('under low', dialog);
  await press('Cancel', dialog);

  await visit('definitions');
  const buffer = Buffer.from(JSON.stringify({ policies: [{ ...low, priority: 1 }] }));
  await page
    .getByLabel('A file of definitions')
    .setInputFiles({ name: 'd.json', mimeType: 'text/plain', buffer });
  await press('Import');
  await see('1 queue would lose 19 messages.', dialog);
  assert.equal(await depthOf(channel, 'jobs'), 20);
  await confirm('Import');
  assert.equal(await depthOf(channel, 'jobs'), 1);
});

test("a stream's age limit is counted first, and does not outlive the stream", async (t) => {
  const clock = new CatchUpClock(3_600_000);
  const { api, channel, enter, dialog, see, press, fill, confirm } = await openConsole(t, {}, { clock });
  await api.put('/policies/%2F/own', { pattern: '^events$', definition: { 'max-age': '1Y' } });
  await channel.assertQueue('events', STREAM);
  await publish(channel, '', 'events', range(8, String));
  clock.skip(1_800_000);
  await publish(channel, '', 'events', ['new']);
  await enter('queues/%2F/events?tab=settings');
  await press('Limit its age');
  await fill({ 'Greatest age': '20m' });
  await press('Preview', dialog);
  await see('1 queue would lose 8 messages.', dialog);
  await confirm('Set the limit');
  await until(async () => (await depthOf(channel, 'events')) === 1);

  await channel.deleteQueue('events');
  await channel.assertQueue('events', STREAM);
  assert.equal((await api.get('/queues/%2F/events')).max_age, '1Y');
  assert.deepEqual(names(await api.get('/policies')), ['own']);
});
