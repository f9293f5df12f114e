// Load from the client libraries that applications use, each in a program of its own.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { createInterface } from 'node:readline';
import { CostMeter } from '../../dist/tools/bench/meter.js';
import { pathOf, run } from './processes.js';

const JAVA_CLASSES = pathOf('build/bench/java');
const JAVA_CLASSPATH_FILE = pathOf('build/bench/classpath');

let javaCommand;

/** The command that runs a Java class of this folder. It borrows the interop tests' project, so that versions are pinned once. */
export async function java(className) {
  javaCommand ??= buildJava();
  return [...(await javaCommand), className];
}

async function buildJava() {
  const what = 'building the Java loads, which takes a JDK and Maven,';
  await run(what, 'mvn', [
    '--batch-mode',
    '--quiet',
    `--file=${pathOf('test/interop/java/pom.xml')}`,
    `-Dmdep.outputFile=${JAVA_CLASSPATH_FILE}`,
    'dependency:build-classpath',
  ]);
  const classpath = ['-classpath', JAVA_CLASSES + delimiter + (await readFile(JAVA_CLASSPATH_FILE, 'utf8'))];
  const sources = ['JavaLoad', 'PulsarLoad'].map((name) => pathOf(`scripts/bench/${name}.java`));
  await run(what, 'javac', [...classpath, '-proc:none', '-d', JAVA_CLASSES, ...sources]);
  return ['java', '-XX:+UseParallelGC', ...classpath];
}

/** The `flow` workload through a library. Its report has the fields of `keyway bench flow`. */
export async function runClientLoad({ client, amqp, type = 'quorum', count, pid }, signal) {
  const command =
    client === 'java' ? await java('JavaLoad') : [process.execPath, pathOf('scripts/bench/amqplib-load.js')];
  return meterProgram(
    `${client} on ${new URL(amqp).host}`,
    [...command, amqp, type, String(count)],
    { count, pid },
    signal,
  );
}

/**
 * Times a load program. It prints a line when it is ready and waits for one, does the work, and prints the
 * microseconds of CPU that it took, and perhaps how many messages came out of order. After a second line it checks and cleans up.
 */
export async function meterProgram(what, [command, ...args], { count, pid }, signal) {
  signal.throwIfAborted();
  const child = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'], signal });
  const succeeded = once(child, 'close').then(
    ([code]) => code === 0,
    () => false,
  );
  const failure = new Error(`${what} failed`);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextLine = async () => (await lines.next()).value ?? Promise.reject(signal.reason ?? failure);
  child.stdin.on('error', () => {}); // Its exit says more than the broken pipe does.

  await nextLine();
  let clientUs, outOfOrder;
  const measurement = await new CostMeter({ pid }).measure(count, async () => {
    child.stdin.write('start\n');
    [clientUs, outOfOrder] = (await nextLine()).split(' ').map(Number);
  });
  child.stdin.end('finish\n');
  if (!(await succeeded)) throw signal.reason ?? failure;
  return { ...measurement, clientCpuUs: clientUs / count, outOfOrder };
}
