// Plays the Java scenarios in pulsar/ on Keyway, and compares their transcripts with those of Apache Pulsar.
//
//   node scripts/test.js differential/pulsar
//
// Pulsar's transcripts come from pulsar/transcripts/, or from the running Pulsar whose HTTP port PEER_PULSAR_URL names.
// With that and RECORD=1, they are also written to the folder. ONLY chooses groups or scenarios, as in
// ONLY=Cursors,Errors.missingTopic.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { test } from 'node:test';
import { compileJava } from '../interop/java/classpath.ts';
import { runApplication } from '../interop/toolchain.ts';
import { openBroker } from '../support/broker.ts';
import { MAIN } from '../support/serve.ts';

const FOLDER = resolve('test/differential/pulsar');
const HARNESS = ['Play', 'Scenario'];
/** Pulsar looks for expired messages once a minute at best. */
const LONGEST_PLAY_MS = 10 * 60_000;

const { PEER_PULSAR_URL, RECORD, ONLY } = process.env;
assert.ok(PEER_PULSAR_URL || !RECORD, 'RECORD needs PEER_PULSAR_URL, such as http://localhost:8080');

const classes = (await readdir(FOLDER)).flatMap((file) => /^(\w+)\.java$/.exec(file)?.[1] ?? []);
const chosen = ONLY?.split(',') ?? classes.filter((name) => !HARNESS.includes(name));
const groups = [...new Set(chosen.map((name) => name.split('.')[0]))];
const fileOf = (group) => join(FOLDER, 'transcripts', `${group}.txt`);

/** By `Group.scenario`. A transcript is a heading, and then indented lines. */
function parse(text) {
  const sections = text.matchAll(/^## (\S+)\n((?: {2}.*\n)*)/gm);
  return new Map(Array.from(sections, ([, name, lines]) => [name, lines]));
}

async function recorded(group) {
  return parse(existsSync(fileOf(group)) ? await readFile(fileOf(group), 'utf8') : '');
}

/** Playing a whole group replaces its file, so that a deleted scenario leaves no transcript. */
async function record(group, transcripts) {
  const played = [...transcripts].filter(([name]) => name.startsWith(`${group}.`));
  const all = new Map([...(chosen.includes(group) ? [] : await recorded(group)), ...played]);
  const sections = Array.from(all, ([name, lines]) => `## ${String(name)}\n${String(lines)}`);
  await writeFile(fileOf(group), sections.sort((a, b) => (a < b ? -1 : 1)).join('\n'));
}

test("Pulsar's Java clients see the same on both brokers", async (t) => {
  const flags = await compileJava(FOLDER, 'differential');
  const migration = {
    KEYWAY_COMMAND: `${process.execPath}\n${MAIN}`,
    KEYWAY_URL: (await openBroker(t)).httpUrl,
  };
  const play = async (HTTP_URL, PULSAR_URL) =>
    parse(
      await runApplication(
        'java',
        [...flags, 'Play', ...chosen],
        { HTTP_URL, PULSAR_URL, ...migration },
        LONGEST_PLAY_MS,
      ),
    );

  const theirs = PEER_PULSAR_URL
    ? await play(PEER_PULSAR_URL)
    : new Map((await Promise.all(groups.map(recorded))).flatMap((group) => [...group]));
  if (RECORD) for (const group of groups) await record(group, theirs);
  const { httpUrl, pulsarUrl } = await openBroker(t);
  const ours = await play(httpUrl, pulsarUrl);

  assert.ok(ours.size > 0, `no scenario matches ${chosen.join(', ')}`);
  for (const [name, transcript] of ours) {
    await t.test(name, () => {
      assert.ok(theirs.has(name), 'the scenario has no transcript from Pulsar: record it');
      assert.deepEqual(transcript.split('\n'), theirs.get(name).split('\n'));
      assert.doesNotMatch(transcript, /^ {2}FAILED/m);
    });
  }
});
