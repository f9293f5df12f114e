// Follows docs/tutorial.md. Only the broker's ports differ, and the optional block of Python is not run.
import assert from 'node:assert/strict';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { test } from 'node:test';
import { MAIN, runNode, serve, temporaryDirectory } from '../support/serve.ts';
import { codeBlocksIn } from './markdown.ts';

const squeeze = (text) => text.trim().replaceAll(/[ \t]+/g, ' ');

/** In the tutorial's output, `...` stands for any text. */
const patternOf = (line) =>
  new RegExp(
    `^${squeeze(line)
      .replaceAll(/[.*+?^$()[\]{}|\\]/g, '\\$&')
      .replaceAll('\\.\\.\\.', '.*')}$`,
  );

test('each command of the tutorial prints what the tutorial shows', async (t) => {
  const cwd = temporaryDirectory();
  symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  const programs = new Map();
  let broker;
  let commands = 0;

  async function restart() {
    await broker?.stop('SIGKILL');
    broker = await serve(t, [], { cwd });
  }

  async function follow(command, expected) {
    const parameters = command.replace(/^node /, '').split(' ');
    if (command.startsWith('npx keyway ')) parameters.splice(0, 2, MAIN);
    else
      writeFileSync(
        join(cwd, parameters[0]),
        programs.get(parameters[0]).replace('amqp://127.0.0.1', broker.url),
      );
    const run = runNode(t, parameters, { cwd, env: { KEYWAY_URL: broker.ready.http } });
    assert.equal(await run.ended, 0, `${command}: ${run.stderr}`);
    const lines = (run.stderr + run.stdout).split('\n').map(squeeze).filter(Boolean);
    assert.equal(lines.length, expected.length, `${command} printed:\n${lines.join('\n')}`);
    lines.forEach((line, index) => assert.match(line, patternOf(expected[index])));
    commands++;
  }

  const tutorial = readFileSync('docs/tutorial.md', 'utf8');
  for (const { language, code } of codeBlocksIn(tutorial)) {
    if (language === 'js') programs.set(/^\/\/ (\S+)/.exec(code)[1], code);
    if (language === 'sh' && code.includes('npm start')) await restart();
    if (language !== 'console') continue;
    for (const step of code.split(/^\$ /m).slice(1)) {
      const [command, ...expected] = step.trim().split('\n');
      await follow(command, expected);
    }
  }
  assert.equal(commands, tutorial.match(/^\$ /gm).length);
});
