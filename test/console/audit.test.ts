import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openConsole } from './browser.ts';

test('the audit trail shows who did what as text, by category', async (t) => {
  const { api, channel, enter, page, row, see, press } = await openConsole(t);
  await channel.assertQueue('<b>jobs</b>');
  await channel.purgeQueue('<b>jobs</b>');
  await api.put('/vhosts/shop');
  await enter('audit');
  await see("queue '<b>jobs</b>' in vhost '/'", row('queue.purge'));
  await press('Administration');
  await row('queue.purge').waitFor({ state: 'detached' });
  await see("vhost 'shop'", row('vhost.set'));
  assert.equal(await page.locator('td b').count(), 0);
});
