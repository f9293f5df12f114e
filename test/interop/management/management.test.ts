import { test } from 'node:test';
import { runScenarios } from '../scenarios.ts';
import { install, outputPath, sourcePath } from '../toolchain.ts';

test('rabbit-hole', async (t) => {
  const binary = outputPath('management', 'rabbit-hole');
  await install('go', [
    'build',
    '-C',
    sourcePath('management', 'rabbit-hole'),
    '-buildvcs=false',
    '-o',
    binary,
  ]);
  await runScenarios(t, binary, []);
});
