import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { install, outputPath, sourcePath } from '../toolchain.ts';

/** For programs that end before the optimising compiler would pay off. */
export const JAVA_FLAGS = ['-XX:TieredStopAtLevel=1', '-Dorg.slf4j.simpleLogger.defaultLogLevel=error'];

/** The jars of the clients in pom.xml. Maven runs once for each version of that file. */
export async function clientJars() {
  const pom = sourcePath('java', 'pom.xml');
  const version = createHash('sha256').update(await readFile(pom));
  const file = outputPath('java', `classpath-${version.digest('hex').slice(0, 16)}`);
  const flags = ['--batch-mode', '--quiet', `--file=${pom}`, `-Dmdep.outputFile=${file}`];
  if (!existsSync(file)) await install('mvn', [...flags, 'dependency:build-classpath']);
  return readFile(file, 'utf8');
}

/** Compiles a folder's sources into the output folder `name`. Returns the flags that run the classes. */
export async function compileJava(folder, name) {
  const classes = outputPath('java', name);
  const classpath = ['-classpath', [classes, await clientJars()].join(delimiter)];
  const sources = (await readdir(folder)).filter((file) => file.endsWith('.java'));
  const flags = ['-J-XX:TieredStopAtLevel=1', '-encoding', 'UTF-8', '-proc:none', '-d', classes];
  await install('javac', [...classpath, ...flags, ...sources.map((file) => join(folder, file))]);
  return [...classpath, ...JAVA_FLAGS];
}
