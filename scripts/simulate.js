// Runs test/simulated-cluster/main.ts, which takes the arguments.
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { compileTests } from './compile-tests.js';

await import(pathToFileURL(resolve(await compileTests(), 'test/simulated-cluster/main.js')).href);
