// The Chromium that is on the PATH or that CHROMIUM names. It closes with the test file.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

const OFFLINE = [
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--disable-quic',
];

const executablePath =
  process.env.CHROMIUM ??
  process.env.PATH.split(delimiter)
    .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)))
    .find((path) => existsSync(path));
assert.ok(executablePath, 'install Chromium, or set CHROMIUM to its path');

export const browser = await chromium.launch({
  executablePath,
  args: [...OFFLINE, '--disable-gpu', '--no-first-run'],
});
after(() => browser.close());
