import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';

test('no dependency has an install script, so none compiles or downloads anything', () => {
  const { packages } = JSON.parse(readFileSync('package-lock.json', 'utf8'));
  const dependencies = Object.keys(packages).filter((path) => path !== '');
  assert.ok(dependencies.length > 0);
  assert.deepEqual(
    dependencies.filter((path) => packages[path].hasInstallScript),
    [],
  );
});
