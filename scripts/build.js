// Compiles src/ into a clean dist/, and bundles what the package ships.
import { execSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { bundleBroker } from './bundle-broker.js';
import { bundleConsole } from './bundle-console.js';

rmSync('dist', { recursive: true, force: true });
execSync('tsc --noCheck', { stdio: 'inherit' });
await bundleBroker('dist');
await bundleConsole('dist/console');
chmodSync('dist/cli/main.js', 0o755);
