// Whatever users have named or sent stays text, and a request reaches what it names.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { names, QUORUM, STREAM } from '../http/management.ts';
import { connect, consume, openChannel, publish } from '../support/amqp.ts';
import { openConsole } from './browser.ts';

const HOSTILE = `<img src=x onerror=alert(1)>"'/%2F?a=b&c#{{7*7}}\\ ✓`;
const named = (what) => `${what}${HOSTILE}`;
const encoded = (what) => encodeURIComponent(named(what));

test('hostile names are text on every page, in light and dark, and fit a phone', async (t) => {
  const { api, server, enter, visit, page, see, follow, press, confirm } = await openConsole(t);
  const vhost = encoded('v');
  await api.put(`/vhosts/${vhost}`);
  await api.put(`/users/${encoded('u')}`, { password: 'p', tags: [named('t')] });
  await api.put(`/policies/${vhost}/${encoded('p')}`, { pattern: '^q', definition: { 'max-length': 9 } });
  const clientProperties = { connection_name: named('c') };
  const channel = await openChannel(await connect(t, `${server.amqpUrl}/${vhost}`, { clientProperties }));
  await channel.assertExchange(named('x'), 'topic');
  await channel.assertQueue(named('q'), QUORUM);
  await channel.assertQueue(named('s'), STREAM);
  for (const queue of ['q', 's']) await channel.bindQueue(named(queue), named('x'), named('k'));
  await channel.prefetch(1);
  await consume(channel, named('s'), {
    consumerTag: named('tag'),
    arguments: { 'x-subscription': named('sub'), 'x-dispatch': 'key-shared' },
  });
  for (const key of ['k', 'lost'])
    await publish(channel, named('x'), named(key), [named('body')], {
      headers: { [named('h')]: named('value') },
    });

  const views = {
    '': ['x'],
    queues: ['q', 'v', 's'],
    [`queues/${vhost}/${encoded('q')}`]: ['k', 'p'],
    [`queues/${vhost}/${encoded('q')}?tab=bindings`]: ['x', 'k'],
    [`queues/${vhost}/${encoded('q')}?tab=settings`]: ['p'],
    [`queues/${vhost}/${encoded('s')}`]: ['sub', 'tag'],
    exchanges: ['x'],
    [`exchanges/${vhost}/${encoded('x')}?key=${encoded('k')}`]: ['c', 'k', 'lost', 'q'],
    [`exchanges/${vhost}/${encoded('x')}?tab=bindings`]: ['k', 's'],
    held: ['lost'],
    connections: ['c'],
    policies: ['p'],
    users: ['u', 't'],
    links: [],
    vhosts: ['v'],
    definitions: [],
  };
  await enter('');
  const main = page.getByRole('main');
  for (const [view, expected] of Object.entries(views)) {
    await page.setViewportSize({ width: 1280, height: 900 });
    await visit(view);
    for (const what of expected) await see(named(what), main);
    await page.locator('.loading').first().waitFor({ state: 'detached' });
    assert.equal(await main.locator('img, script').count(), 0, view);
    const unlabelled = await page
      .locator('input, select, textarea')
      .evaluateAll((all) => all.filter((each) => each.labels.length === 0 && !each.ariaLabel).length);
    assert.equal(unlabelled, 0, view);
    await page.setViewportSize({ width: 360, height: 700 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, view);
  }
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: 'dark' });
  assert.notEqual(await background(), light);
  await page.getByLabel('Theme').selectOption('light');
  assert.equal(await background(), light);

  await visit('queues');
  await follow(named('q'));
  await follow('Messages');
  await page.locator('summary').click();
  for (const what of ['h', 'value', 'body']) await see(named(what), page.locator('.message'));
  await follow('Bindings');
  await press('Unbind');
  await confirm('Unbind');
  assert.equal((await api.get(`/queues/${vhost}/${encoded('q')}/bindings`)).length, 1);
  await press('Delete');
  await confirm('Delete');
  assert.deepEqual(names(await api.get(`/queues/${vhost}`)), [named('s')]);
});

test('binary bodies and unseen characters are spelt out', async (t) => {
  const { channel, enter, page, see } = await openConsole(t);
  await channel.assertQueue('q', QUORUM);
  await channel.bindQueue('q', 'amq.topic', '#');
  await publish(channel, 'amq.topic', 'a\u202eb', [Buffer.of(0xff, 0, 0x3c, 0x62, 0x3e)]);
  await enter('queues/%2F/q?tab=messages');
  await see('a\\u202eb');
  await page.locator('summary').click();
  assert.match(await page.locator('pre').textContent(), /^0000 {2}ff 00 3c 62 3e +\.\.<b>$/);
});

test('a queue named with dots is not mistaken for another', async (t) => {
  const { channel, enter, page, see } = await openConsole(t);
  await channel.assertQueue('..', QUORUM);
  await enter('queues');
  await page.getByRole('link', { name: '..' }).click();
  await see("A browser cannot put the name '.' or '..' in a path");
  assert.equal(await page.getByRole('button', { name: 'Delete' }).count(), 0);
});
