// Writes the manual's generated tables anew. test/docs/tables.ts makes them from the code.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { compileTests } from './compile-tests.js';

const compiled = await compileTests();
const load = (name) => import(pathToFileURL(join(compiled, 'test/docs', name)).href);
const { fillTables, listPages } = await load('markdown.js');
const { makeTables } = await load('tables.js');

const tables = await makeTables();
for (const page of listPages()) {
  const text = readFileSync(page, 'utf8');
  const filled = fillTables(text, tables);
  if (filled === text) continue;
  writeFileSync(page, filled);
  console.log(`updated ${page}`);
}
