// Compiles src/ into a clean dist/.
import { execSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { bundleConsole } from './bundle-console.js';

rmSync('dist', { recursive: true, force: true });
execSync('tsc --noCheck', { stdio: 'inherit' });
await bundleConsole('dist/console');
chmodSync('dist/cli/main.js', 0o755);
