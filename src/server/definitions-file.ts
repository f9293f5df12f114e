import { readFile } from 'node:fs/promises';
import type { Broker } from '../broker/broker.ts';
import { parseDocument } from '../broker/definitions/document.ts';
import { DefinitionsError } from '../broker/definitions/faults.ts';
import { importDefinitions } from '../broker/definitions/import.ts';
import { describeError, UsageError } from '../support/errors.ts';

export async function importDefinitionsFile(broker: Broker, file: string): Promise<void> {
  const refuse = (cause: unknown): never => {
    throw new UsageError(`cannot import ${file}: ${describeError(cause)}`, { cause });
  };
  const bytes = await readFile(file).catch(refuse);
  try {
    const { created, warnings } = await importDefinitions(broker, parseDocument(bytes));
    for (const warning of warnings) broker.logger.warn({ file }, warning);
    broker.logger.info({ file, created }, 'imported definitions');
  } catch (error) {
    if (error instanceof DefinitionsError) refuse(error);
    throw error;
  }
}
