// A broker, and its console in Chromium.
import assert from 'node:assert/strict';
import { openApi } from '../http/management.ts';
import { browser } from '../support/chromium.ts';

/** Any script error, breach of the security policy, dialog of the browser's or request to elsewhere fails the test. */
export async function openPage(t, url, providerUrl = '') {
  const context = await browser.newContext({
    viewport: { width: 1280, height: 900 },
    ignoreHTTPSErrors: providerUrl !== '',
  });
  const page = await context.newPage();
  // After a slow answer, the console may wait for a minute before it asks again.
  page.setDefaultTimeout(90_000);
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.stack));
  page.on('dialog', (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on('request', (request) => {
    const target = request.url().replace(/^blob:/, '');
    if (![url, providerUrl || url].some((allowed) => target.startsWith(allowed))) faults.push(target);
  });
  page.on('console', (entry) => {
    if (entry.type() === 'error' && !entry.text().startsWith('Failed to load resource'))
      faults.push(entry.text());
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const dialog = page.getByRole('dialog');
  const ui = {
    page,
    dialog,
    visit: (...parts) => page.goto(`${url}/#/${parts.join('/')}`),
    card: (name) => page.getByRole('region', { name, exact: true }),
    row: (text, within = page) => within.getByRole('row').filter({ hasText: text }),
    see: (text, within = page) => within.getByText(text).first().waitFor(),
    press: (name, within = page) => within.getByRole('button', { name, exact: true }).click(),
    follow: (name, within = page) => within.getByRole('link', { name, exact: true }).first().click(),
    logIn: async (user = 'guest', password = user) => {
      await page.getByLabel('User').fill(user);
      await page.getByLabel('Password').fill(password);
      await page.keyboard.press('Enter');
    },
    fill: async (fields) => {
      for (const [label, value] of Object.entries(fields))
        await dialog.getByLabel(label, { exact: true }).fill(value);
    },
    /** Fills in the open dialog by its labels, and goes ahead. */
    confirm: async (verb, fields = {}) => {
      await ui.fill(fields);
      await ui.press(verb, dialog);
      await dialog.waitFor({ state: 'detached' });
    },
  };
  return ui;
}

export async function openConsole(t, settings, parts) {
  const site = await openApi(t, settings, parts);
  const ui = await openPage(t, site.server.httpUrl);
  /** Opens a view by its URL, through the login form. */
  const enter = async (path, user) => {
    await ui.visit(path);
    await ui.logIn(user);
    await ui.page.getByRole('navigation', { name: 'Sections' }).waitFor();
  };
  return { ...site, ...ui, enter, channel: await site.channel() };
}
