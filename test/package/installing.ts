// Makes the package from a copy of the work tree, so that dist/ is left alone, and installs it as a user would.
import { execFile } from 'node:child_process';
import { cpSync, existsSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { temporaryDirectory } from '../support/serve.ts';

const TIMEOUT_MS = 5 * 60_000;

/** Resolves with what the command printed. A failure carries all of its output. */
export const run = (cwd, command, ...args) =>
  new Promise((succeed, fail) => {
    execFile(command, args, { cwd, timeout: TIMEOUT_MS }, (error, stdout) =>
      error ? fail(new Error(`${error.message}\n${stdout}`)) : succeed(stdout),
    );
  });

async function copyWorkTree() {
  const copy = temporaryDirectory();
  const listing = await run('.', 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const path of listing.split('\0').filter((each) => existsSync(each))) cpSync(path, join(copy, path));
  return copy;
}

export async function tarball() {
  const [copy, destination] = [await copyWorkTree(), temporaryDirectory()];
  symlinkSync(resolve('node_modules'), join(copy, 'node_modules'));
  await run(copy, 'npm', 'pack', '--pack-destination', destination);
  return join(destination, readdirSync(destination)[0]);
}

export async function gitUrl() {
  const copy = await copyWorkTree();
  const settings = ['user.name=Test', 'user.email=test@example.invalid', 'commit.gpgSign=false'];
  const git = (...args) => run(copy, 'git', ...settings.flatMap((each) => ['-c', each]), ...args);
  await git('init');
  await git('add', '--all');
  await git('commit', '--message=The work tree');
  return `git+${pathToFileURL(copy).href}`;
}

/** Returns the folder of a new project that depends on the package, and on nothing else. */
export async function projectWith(source) {
  const project = temporaryDirectory();
  writeFileSync(join(project, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  await run(project, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', source);
  return project;
}
