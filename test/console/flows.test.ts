// What an engineer on call does, checked at the broker.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { assertHas, QUORUM, STREAM } from '../http/management.ts';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { openConsole } from './browser.ts';

test('a catch-all is found, narrowed with a preview, swept, and restored', async (t) => {
  const { api, channel, enter, page, card, row, see, press, follow, confirm, dialog } = await openConsole(t);
  const keys = async () =>
    (await api.get('/bindings/%2F/e/amq.topic/q/billing')).map((each) => each.routing_key);
  for (const [queue, key] of Object.entries({ billing: '#', search: 'catalog.*' })) {
    await channel.assertQueue(queue, QUORUM);
    await channel.bindQueue(queue, 'amq.topic', key);
  }
  await publish(channel, 'amq.topic', 'catalog.new', range(9, String));
  await publish(channel, 'amq.topic', 'order.paid', ['order']);
  await enter('');
  await follow('Narrow it', card('Needs attention'));
  await page.getByLabel('Patterns').fill('ordr.*');
  await see("This would be refused: the pattern 'ordr.*' matches no traffic");
  await page.getByLabel('Patterns').fill('order.*');
  await page.getByLabel('Sweep').check();
  await see('10% is kept');
  await see('dropped', row('catalog.new'));
  assert.deepEqual(await keys(), ['#']);
  await press('Apply');
  await see('The sweep moves 9 messages', dialog);
  await confirm('Apply');
  assert.deepEqual(await keys(), ['order.*']);
  assert.equal((await channel.checkQueue('billing')).messageCount, 1);
  await press('Undo');
  await confirm('Undo');
  await see('Replayed 9 messages');
  assert.deepEqual(await keys(), ['#']);
  assert.equal((await channel.checkQueue('billing')).messageCount, 10);
});

test('the flow shows what is unroutable, which can be inspected, replayed and dropped', async (t) => {
  const { api, channel, enter, visit, page, card, row, see, press, follow, confirm, dialog } =
    await openConsole(t);
  await channel.assertQueue('ledger', QUORUM);
  await channel.bindQueue('ledger', 'amq.topic', 'paid');
  for (const key of ['paid', 'piad', 'junk']) await publish(channel, 'amq.topic', key, [`a ${key}`, 'b']);
  await enter('exchanges/%2F/amq.topic');
  const key = page.getByLabel('Where would a key go?');
  await key.fill('paid');
  await see('It would reach ledger');
  await key.fill('piad');
  await see('It reaches no queue');
  await follow('Bindings');
  await press('Add binding');
  await confirm('Add binding', { 'Its name': 'ledger', 'Key or pattern': 'piad' });
  await follow('Traffic');
  await follow('No queue', card('Flow'));
  await follow('Inspect', row('piad'));
  await see('a piad', card('Messages'));
  await press('Replay');
  await confirm('Replay');
  assert.deepEqual(bodies(await drain(channel, 'ledger')), ['a paid', 'b', 'a piad', 'b']);
  await visit('held');
  await press('Drop');
  await see('2 held messages', dialog);
  await confirm('Drop');
  await see('Nothing is held');
  assert.deepEqual(await api.get('/keyway/held/%2F'), []);
});

test('a queue is made fair, published to, browsed, purged and deleted', async (t) => {
  const { api, channel, enter, page, card, row, see, press, follow, confirm, dialog } = await openConsole(t);
  const shared = { pattern: '.*', definition: { 'max-length': 100 }, 'apply-to': 'queues' };
  await api.put('/policies/%2F/jobs', shared);
  await enter('queues');
  await press('Add queue');
  await confirm('Add queue', { Name: 'jobs' });
  await channel.bindQueue('jobs', 'amq.topic', '#');
  await publish(channel, 'amq.topic', 'bulk', range(3, String));
  await press('Publish');
  await confirm('Publish', { Body: '{"id":9007199254740993,"a":[]}', Headers: '{"from":"console"}' });
  await see('75%', row('bulk', card('Backlog by key')));
  await press('Switch to fair dispatch');
  await confirm('Switch');
  await see(/^fair dispatch$/);
  assertHas(await api.get('/queues/%2F/jobs'), {
    effective_policy_definition: { 'max-length': 100, dispatch: 'fair' },
  });
  assertHas(await api.get('/policies/%2F/jobs'), shared);

  await follow('Messages');
  await page.locator('summary').last().click();
  assert.equal(await page.locator('pre').textContent(), '{\n  "id": 9007199254740993,\n  "a": []\n}');
  await see('console', card('Messages'));

  await press('Purge');
  await see('4 messages', dialog);
  await page.keyboard.press('Enter');
  await dialog.waitFor({ state: 'detached' });
  assert.equal((await channel.checkQueue('jobs')).messageCount, 4, 'Enter alone cancels');
  await press('Purge');
  await confirm('Purge');
  assert.equal((await channel.checkQueue('jobs')).messageCount, 0);
  await press('Delete');
  await confirm('Delete');
  await see('There are no queues yet');
});

test("a stream shows each subscription's lag, and one is moved and deleted", async (t) => {
  const { api, channel, enter, page, see, press, fill, confirm, dialog } = await openConsole(t);
  const offset = async () => (await api.get('/keyway/lag/%2F/s'))[0].offset;
  await channel.assertQueue('s', STREAM);
  await channel.prefetch(1);
  const reader = await consume(channel, 's', { arguments: { 'x-subscription': 'audit' } });
  await publish(channel, '', 's', range(10, String));
  await enter('queues/%2F/s');
  const lane = page.getByRole('group', { name: 'audit' });
  await see('10 messages behind');
  await press('Seek', lane);
  await dialog.getByLabel('Where to').selectOption('An offset');
  await fill({ Offset: '7' });
  await press('Preview', dialog);
  await see('It skips 7 unacked messages.', dialog);
  await confirm('Move it');
  await see('3 behind', lane);
  assert.equal(await offset(), 7);
  await until(() => reader.cancelled);
  await press('Seek', lane);
  await dialog.getByLabel('Where to').selectOption('A time');
  await fill({ 'Time, in your zone': '2101-01-01T00:00' });
  await press('Preview', dialog);
  await see('is in the future', dialog);
  await fill({ 'Time, in your zone': '2001-01-01T00:00' });
  await press('Preview', dialog);
  await see('It delivers 7 acked messages again.', dialog);
  await confirm('Move it');
  assert.equal(await offset(), 0);
  await press('Delete', lane);
  await confirm('Delete');
  await see('It has no subscription');
});

test('users, permissions and policies are made, exported, deleted and imported again', async (t) => {
  const { api, client, enter, visit, page, card, row, see, press, confirm, dialog } = await openConsole(t);
  await enter('users');
  await press('Add user');
  await confirm('Save', { Name: 'bob', Password: 'secret', Tags: 'management' });
  await press('Grant', card('Permissions'));
  await confirm('Save', { User: 'bob', Write: '^bob' });
  assertHas(await api.get('/permissions/%2F/bob'), { write: '^bob', read: '.*' });
  await visit('policies');
  await press('Add policy');
  await dialog.getByLabel('Name').fill('cap');
  await dialog.getByLabel('Definition').fill('{"max-lenght": 5}');
  await dialog.getByLabel('Pattern').fill('^capped');
  await press('Preview', dialog);
  await see("'max-lenght' is not a recognised policy setting", dialog);
  await dialog.getByLabel('Definition').fill('{"max-length": 5}');
  await press('Preview', dialog);
  await confirm('Save');
  await row('max-length').waitFor();

  await visit('definitions');
  const [download] = await Promise.all([page.waitForEvent('download'), press('Download')]);
  const buffer = readFileSync(await download.path());
  await visit('users');
  await press('Delete', row('bob', card('Accounts')));
  await confirm('Delete');
  await client('bob:secret').get('/whoami', 401);
  await visit('definitions');
  const choose = (content) =>
    page
      .getByLabel('A file of definitions')
      .setInputFiles({ name: 'd.json', mimeType: 'text/plain', buffer: content });
  await choose(Buffer.from('{"queues": 1}'));
  await see('queues', page.getByRole('alert'));
  await choose(buffer);
  await see('The file is valid');
  await press('Import');
  await confirm('Import');
  await client('bob:secret').get('/whoami');
});

test('Grant replaces nothing, and Remove takes only its own row', async (t) => {
  const { api, enter, page, card, row, see, press, confirm, dialog } = await openConsole(t);
  const narrow = { write: '^bob', read: '^bob' };
  await api.put('/vhosts/other');
  await api.put('/users/bob', { password: 'p', tags: '' });
  await api.put('/permissions/other/bob', { configure: '', ...narrow });
  for (const exchange of ['', 'amq.topic', 'a&b /'])
    await api.put('/topic-permissions/%2F/bob', { exchange, ...narrow });
  await enter('users/%2F');
  await press('Grant', card('Permissions'));
  await dialog.getByLabel('User').fill('bob');
  await dialog.getByLabel('Virtual host').selectOption('other');
  await press('Save', dialog);
  await see('has permissions there already', dialog);
  await page.keyboard.press('Escape');
  assertHas(await api.get('/permissions/other/bob'), narrow);

  await press('Grant', card('Topic permissions'));
  await dialog.getByLabel('User').fill('bob');
  await dialog.getByLabel('Exchange').fill('amq.topic');
  await press('Save', dialog);
  await see('has topic permissions there already', dialog);
  await confirm('Save', { Exchange: 'new' });
  for (const name of ['(the default exchange)', 'a&b /']) {
    await press('Remove', row(name));
    await confirm('Remove');
  }
  const left = await api.get('/topic-permissions/%2F/bob');
  assert.deepEqual(
    left.map(({ exchange, write }) => [exchange, write]),
    [
      ['amq.topic', '^bob'],
      ['new', '.*'],
    ],
  );
});

test("a stream's age limit starts from the one in force", async (t) => {
  const { api, channel, enter, visit, page, see, press, dialog } = await openConsole(t);
  await api.put('/policies/%2F/p', { pattern: '^limited', definition: { 'max-age': '30D' } });
  const cases = [
    ['plain', undefined, ''],
    ['limited', undefined, '30D'],
    ['limited-lower', '90m', '90m'],
    ['limited-higher', '1Y', '30D'],
  ];
  await enter('policies');
  for (const [name, age, expected] of cases) {
    await channel.assertQueue(name, { arguments: { ...STREAM.arguments, 'x-max-age': age } });
    await visit(`queues/%2F/${name}?tab=settings`);
    await page.getByRole('heading', { name, exact: true }).waitFor();
    await press('Limit its age');
    await see('On a Pulsar topic this replaces the retention', dialog);
    assert.equal(await dialog.getByLabel('Greatest age').inputValue(), expected, name);
    await press('Cancel', dialog);
  }
});

test('a shovel is added, watched and deleted, and a link that is down says why', async (t) => {
  const { api, server, channel, enter, visit, card, row, see, press, follow, confirm } = await openConsole(t);
  for (const queue of ['from', 'to']) await channel.assertQueue(queue, QUORUM);
  await publish(channel, '', 'from', ['a']);
  await enter('links');
  await press('Add shovel');
  await confirm('Add shovel', {
    Name: 'mover',
    'Source URI': server.amqpUrl,
    'Source queue': 'from',
    'Destination URI': server.amqpUrl,
    'Destination queue': 'to',
  });
  await see('running', row('mover'));
  await until(async () => (await channel.checkQueue('to')).messageCount === 1);
  await press('Delete', row('mover'));
  await confirm('Delete');
  await see('There are no shovels');

  await press('Add upstream');
  await confirm('Add upstream', { Name: 'far', URI: `${server.amqpUrl}/missing` });
  assert.doesNotMatch(await row('far', card('Upstreams')).textContent(), /guest/);
  await api.put('/policies/%2F/p', { pattern: '^amq.topic$', definition: { 'federation-upstream': 'far' } });
  await until(async () => (await api.get('/federation-links'))[0]?.status === 'error');
  await visit('');
  await follow('See the link', card('Needs attention'));
  await see('vhost missing not found', row('far', card('Federation')));
  await press('Restart', row('far'));
  await confirm('Restart');
});

test('a new user makes a virtual host, and in it queues, a shovel, a chain of exchanges and a contract', async (t) => {
  const { api, enter, visit, page, card, row, see, press, follow, fill, confirm, dialog } =
    await openConsole(t);
  await enter('vhosts');
  await press('Add virtual host');
  await confirm('Add virtual host', { Name: 'team' });
  await follow('team');
  await visit('queues/team');
  await press('Add queue');
  await confirm('Add queue', { Name: 'to', 'Most messages': '100' });
  assertHas(await api.get('/queues/team/to'), {
    arguments: { 'x-queue-type': 'quorum', 'x-max-length': 100 },
  });
  await visit('queues/team');
  await page.setViewportSize({ width: 360, height: 600 });
  await press('Add queue');
  await fill({ Name: 'to' });
  await page.keyboard.press('Enter');
  const { y, height } = await dialog.getByText('There is a queue of this name already').boundingBox();
  assert.ok(y > 0 && y + height < 600, 'the failure is on the screen');
  await press('Cancel', dialog);
  assert.ok(await row('to').locator('[data-title=Consumers]').isVisible());
  await page.setViewportSize({ width: 1280, height: 900 });

  await visit('links/team');
  await press('Add shovel');
  await confirm('Add shovel', {
    Name: 's',
    'Source URI': 'amqp://',
    'Source queue': 'from',
    'Destination queue': 'to',
  });
  await see('in the virtual host team', card('Shovels'));
  assertHas((await api.get('/parameters/shovel/team/s')).value, {
    'src-uri': 'amqp:///team',
    'dest-uri': 'amqp:///team',
  });

  await api.post('/bindings/team/e/amq.match/q/to', '{"arguments": {"id": 9007199254740993}}', 201);
  await visit('exchanges/team/amq.topic?tab=bindings');
  await press('Add binding');
  await dialog.getByLabel('To', { exact: true }).selectOption('exchange');
  await confirm('Add binding', { 'Its name': 'amq.match', 'Key or pattern': '#' });
  await follow('Traffic');
  await page.getByLabel('With the headers').fill('{"id": 9007199254740992}');
  await see('It reaches no queue');
  await see('That depends on the headers, which amq.match looks at');
  await page.getByLabel('With the headers').fill('{"id": 9007199254740993}');
  await see('It would reach to');

  await press('Publish');
  await dialog.getByLabel('The body is written in base64').check();
  await fill({ 'Routing key': 'odd', Body: 'not base64', Headers: '{"id": 9007199254740993}' });
  await press('Publish', dialog);
  await see('this is not base64', dialog);
  await confirm('Publish', { Body: 'aGk=' });
  await see('Published one message.');
  await press('Add contract');
  await fill({ 'Legal keys': 'order.*' });
  await press('Preview', dialog);
  await see('1 key of the last day illegal: odd', dialog);
  await confirm('Save');
  for (const key of ['one', 'two']) {
    await press('Publish');
    await dialog.getByLabel('Mandatory').uncheck();
    await confirm('Publish', { 'Routing key': key });
  }
  for (const key of ['one', 'two']) await row(key, card('Contract')).waitFor();
  assert.equal((await api.get('/keyway/held/team')).length, 2);

  await visit('vhosts');
  await press('Delete', row('team'));
  for (const text of ['2 queues: from, to', 'It destroys 1 message', '2 held messages', '1 link: s'])
    await see(text, dialog);
  await confirm('Delete');
  await api.get('/vhosts/team', 404);
});

test('messages are paged both ways, and an exclusive queue has a page', async (t) => {
  const { channel, enter, visit, page, card, see, press, follow } = await openConsole(t);
  await channel.assertQueue('s', STREAM);
  await publish(
    channel,
    '',
    's',
    range(40, (index) => `body-${index}.`),
  );
  await enter('queues/%2F/s?tab=messages');
  await press('Newest');
  await see('body-39.');
  await press('Previous');
  await see('body-14.');
  await press('Previous');
  await see('body-0.');

  await channel.assertQueue('own', { exclusive: true });
  await channel.bindQueue('own', 'amq.topic', 'replies');
  await visit('queues/%2F/own');
  await see('This queue is exclusive');
  await card('Rates').waitFor();
  await follow('Bindings');
  await see('replies');
  assert.equal(
    await page
      .getByRole('alert')
      .or(page.getByRole('button', { name: /Purge|Delete|Unbind/ }))
      .count(),
    0,
  );
  await follow('the connection that declared it');
  await see('AMQP 0-9-1', card('Connection'));
});
