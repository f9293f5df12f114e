import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openApi } from '../http/management.ts';
import { OpenIdProvider } from '../support/openid-provider.ts';
import { openPage } from './browser.ts';

async function open(t) {
  const provider = await OpenIdProvider.start(t);
  const { server, api } = await openApi(t, {
    ...provider.settings,
    oauthClientId: 'console',
    oauthScopes: ['openid', 'broker'],
    oauthParameters: 'resource=urn:keyway',
    oauthScopeClaims: ['realm_access.roles'],
    oauthScopeAliases: { operator: 'tag:management read:*/*' },
  });
  provider.admitConsole(`${server.httpUrl}/`);
  provider.roles.ada = ['operator'];
  const ui = await openPage(t, server.httpUrl, provider.url);
  ui.page.setDefaultTimeout(30_000);
  const signOn = async (name) => {
    await ui.press('Use single sign-on');
    await ui.page.locator('[name=login]').fill(name);
    await ui.page.locator('[name=password]').fill('any');
    await ui.press('Sign-in');
    await ui.press('Continue');
  };
  const kept = (key) => ui.page.evaluate((name) => localStorage.getItem(name), `keyway.${key}`);
  return { ...ui, provider, api, signOn, kept, url: server.httpUrl };
}

test('a person logs in at the provider, returns to the same view, and stays logged in through renewals', async (t) => {
  const { page, api, url, visit, see, press, signOn, kept } = await open(t);
  await api.put('/queues/%2F/orders', {});
  await page.clock.install();
  await visit('queues');
  const asked = page.waitForRequest(/\/auth\?/);
  await signOn('ada');
  assert.equal(new URL((await asked).url()).searchParams.get('code_challenge_method'), 'S256');
  await see('orders');
  await see('ada', page.locator('.account'));
  assert.equal(page.url(), `${url}/#/queues`);

  const shell = await page.locator('.shell').elementHandle();
  for (let renewals = 0; renewals < 2; renewals++) {
    const before = await kept('token');
    const used = page.waitForResponse(
      (response) =>
        response.url().includes('/api/') && !response.request().headers().authorization.endsWith(before),
    );
    await page.clock.fastForward(240_000);
    assert.equal((await used).status(), 200);
  }
  assert.ok(await shell.evaluate((element) => element.isConnected));
  await press('Log out');
  await see('Use single sign-on');
  assert.deepEqual([await kept('token'), await kept('grant')], [null, null]);
});

test('a login that cannot be used says why, and keeps nothing', async (t) => {
  const { page, url, see, press, follow, signOn, kept, provider, logIn } = await open(t);
  await page.goto(`${url}/?code=planted&state=planted`);
  await see('This tab did not begin that login');
  assert.ok(!provider.requests.includes('/token'));
  await press('Use single sign-on');
  await follow('[ Cancel ]');
  await see('The identity provider refused the login');
  await signOn('nobody');
  await see('This user has no tag');
  assert.deepEqual([await kept('token'), await kept('grant')], [null, null]);
  await logIn();
  await see('guest', page.locator('.account'));
});
