import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { until } from '../support/amqp.ts';
import { keyway, temporaryDirectory } from '../support/serve.ts';
import { openPage } from './browser.ts';

test('keyway demo has an hour behind it and troubles to mend, and leaves no data', async (t) => {
  const dataDir = join(temporaryDirectory(), 'data');
  const demo = keyway(t, ['demo'], { env: { KEYWAY_DATA_DIR: dataDir } });
  const url = await until(() => {
    assert.ok(!demo.hasEnded, demo.stderr);
    return /Open (\S+)/.exec(demo.stdout)?.[1];
  }, 120_000);
  const { page, visit, logIn, card, row, see, press, follow, confirm } = await openPage(t, url);
  const history = page.waitForResponse('**/api/keyway/history');
  await visit('');
  await logIn();
  assert.equal((await (await history).json()).series.published.length, 720);
  for (const title of ['Rates', 'Backlog', 'Lag']) await card(title).locator('canvas').waitFor();
  await see(/[1-9]\d\d\/s/, card('Rates'));
  for (const kind of ['unroutable', 'stuck-key', 'lagging', 'dominated-backlog', 'catch-all'])
    await see(kind, card('Needs attention'));

  await follow('Free the key');
  await press('Disconnect', row('fraud-3'));
  await confirm('Close it');
  await page.getByText('stuck key').waitFor({ state: 'detached' });
  await row('fraud-3').waitFor();
  await visit('exchanges/%2F/events');
  for (const text of ['checkout', 'catalog.reindexed', 'catch-all']) await see(text, card('Flow'));

  assert.equal(await demo.stop('SIGINT'), 0, demo.stderr);
  assert.equal(existsSync(dataDir), false);
});
