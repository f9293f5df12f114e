// Logging in, and what the console says when it cannot show what was asked for.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseDocument } from '../../src/broker/definitions/document.ts';
import { importDefinitions } from '../../src/broker/definitions/import.ts';
import { EVERYTHING, QUORUM } from '../http/management.ts';
import { publish, range, until } from '../support/amqp.ts';
import { openConsole } from './browser.ts';

test('a login keeps a token and no password, leads to the view that was asked for, and can end', async (t) => {
  const { api, page, visit, logIn, see, press } = await openConsole(t);
  const password = 'pässword:✓';
  await api.put('/users/ann', { password, tags: 'management' });
  const challenges = [];
  page.on(
    'response',
    (answer) => answer.status() === 401 && challenges.push(answer.headers()['www-authenticate']),
  );
  await visit('policies');
  await logIn('ann', 'wrong');
  await see('Wrong user or password');
  await logIn('ann', password);
  await see('There are no policies');
  const kept = await page.evaluate(() => Object.values(localStorage));
  assert.equal(kept.length, 1);
  assert.equal(JSON.parse(Buffer.from(kept[0].split('.')[1], 'base64url')).sub, 'ann');
  assert.deepEqual(await page.context().cookies(), []);
  await page.reload();
  await see('There are no policies');

  await api.put('/users/ann', { password: 'another', tags: 'management' }, 204);
  await visit('queues');
  await see('Your login has ended');
  await logIn('ann', 'another');
  await see('There are no queues yet');
  await press('Log out');
  await page.getByLabel('Password').waitFor();
  assert.equal(await page.evaluate(() => localStorage.length), 0);
  assert.deepEqual(new Set(challenges.map((each) => each.split(' ')[0])), new Set(['Bearer']));
});

test('what the user may not see or do is refused with the reason', async (t) => {
  const { addUser, channel, enter, visit, card, see, press, dialog, page } = await openConsole(t);
  addUser('reader', ['management'], { '/': { ...EVERYTHING, read: '^$' } });
  await channel.assertQueue('q', QUORUM);
  await publish(channel, '', 'q', ['secret']);
  await enter('users', 'reader');
  await see('You are not allowed to see this. This takes the administrator tag');
  await visit('queues/%2F/q?tab=messages');
  await see("read access to queue 'q' in vhost '/' refused");
  await press('Purge');
  await see("refused for user 'reader'", dialog);
  assert.equal((await channel.checkQueue('q')).messageCount, 1);
  await page.keyboard.press('Escape');
  await visit('');
  await see('There is nothing in what you may see', card('Needs attention'));
  await visit('queues/%2F/none');
  await see('There is no such queue');
  await visit('%E0%A4%A');
  await see('no page at this address');
});

test('it says when it is loading or disconnected, keeps the old figures, and recovers', async (t) => {
  const { channel, enter, visit, see, page, row } = await openConsole(t);
  await channel.assertQueue('before', QUORUM);
  await enter('policies');
  const held = [];
  await page.route('**/api/queues*', (route) => held.push(route), { times: 1 });
  await visit('queues');
  await see('Loading…');
  await (await until(() => held[0])).continue();
  await row('before').waitFor();
  await page.context().setOffline(true);
  await see('Disconnected');
  assert.ok(await row('before').isVisible());
  await channel.assertQueue('after', QUORUM);
  await page.context().setOffline(false);
  await row('after').waitFor();
  await page.getByText('Disconnected').waitFor({ state: 'detached' });
});

test('an alarm stands out', async (t) => {
  const { api, enter, see, page, row } = await openConsole(t, { memoryLimit: 1 });
  const nodes = await api.get('/nodes');
  await enter('');
  await see('Publishers are blocked');
  await see('Drain or purge');
  await see('low on memory', row(nodes[0].name));

  const json = { status: 'failed', reason: 'publishers are blocked: the node is cut off from the cluster' };
  await page.route('**/api/health/checks/alarms', (route) => route.fulfill({ status: 503, json }));
  await page.reload();
  await see('cut off from the cluster');
  assert.doesNotMatch(await page.getByRole('alert').textContent(), /purge/);
});

test('a failure is shown even if its dialog was hidden, or went with its page', async (t) => {
  const { channel, enter, visit, see, press, page, dialog } = await openConsole(t);
  await channel.assertQueue('q', QUORUM);
  const held = [];
  await page.route('**/api/keyway/queues/%2F/q/contents?*', (route) => held.push(route));
  await enter('queues/%2F/q');
  const ways = { hidden: () => press('Hide', dialog), left: () => visit('policies') };
  for (const [reason, leave] of Object.entries(ways)) {
    await press('Purge');
    await press('Purge', dialog);
    const request = await until(() => held.pop());
    await leave();
    await page.locator('dialog').waitFor({ state: 'detached' });
    await request.fulfill({ status: 400, json: { reason } });
    await see(`'Purge' failed: ${reason}`, page.getByRole('status'));
  }
});

test('only deliveries that are done with count as draining', async (t) => {
  const { api, channel, enter, see, page } = await openConsole(t);
  await channel.assertQueue('q', QUORUM);
  const stats = { deliver_get_details: { rate: 50 }, redeliver_details: { rate: 50 } };
  const json = { ...(await api.get('/queues/%2F/q')), messages: 60, lag_seconds: 9, message_stats: stats };
  await page.route('**/api/queues/%2F/q', (route) => route.fulfill({ json }));
  await enter('queues/%2F/q');
  await see('not draining');
  stats.ack_details = { rate: 2 };
  await page.reload();
  await see('empty in 30s');
});

test('10,000 queues come a page at a time, and are searched and sorted by keyboard', async (t) => {
  const { server, channel, enter, see, page, row, press } = await openConsole(t);
  const queues = range(10_000, (index) => ({ name: `q-${String(index).padStart(4, '0')}`, durable: true }));
  await importDefinitions(server.broker, parseDocument(Buffer.from(JSON.stringify({ queues }))), {
    vhost: '/',
  });
  await publish(channel, '', 'q-7777', ['a']);
  await enter('queues');
  await see('1–50 of 10,000');
  assert.equal(await page.getByRole('row').count(), 51);
  await press('Next');
  await row('q-0050').waitFor();
  await page.getByRole('button', { name: 'Behind' }).press('Enter');
  await row('q-7777').waitFor();
  await page.keyboard.press('/');
  await page.keyboard.type('Q-1234');
  await row('q-1234').waitFor();
  await page.reload();
  await row('q-1234').waitFor();
  assert.equal(await page.getByRole('row').count(), 2);
  await row('q-1234').getByRole('link').press('Enter');
  await page.getByRole('heading', { name: 'q-1234' }).waitFor();
  await page.goBack();
  assert.equal(await page.getByRole('searchbox').inputValue(), 'Q-1234');
});

test('a monitoring user is told what is out of sight, and sees no outcome of the user before', async (t) => {
  const { addUser, enter, visit, page, see, press, confirm, logIn } = await openConsole(t);
  addUser('watcher', ['monitoring'], {});
  await enter('vhosts');
  await press('Add virtual host');
  await confirm('Add virtual host', { Name: 'secret' });
  await see("Added the virtual host 'secret'");
  await press('Log out');
  await logIn('watcher');
  await see('watcher', page.locator('.account'));
  assert.equal(await page.getByText('Added the virtual host').count(), 0);
  for (const view of ['overview', 'queues', 'held', 'links', 'policies']) {
    await visit(view);
    await see('There is nothing in what you may see');
    await see('This leaves out');
    assert.doesNotMatch(
      await page.getByRole('main').textContent(),
      /nothing wrong|caught up|Nothing is held|There are no/,
    );
  }
});
