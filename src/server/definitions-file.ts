import { readFile } from 'node:fs/promises';
import type { Broker } from '../broker/broker.ts';
import { parseDocument } from '../broker/definitions/document.ts';
import { DefinitionsError } from '../broker/definitions/faults.ts';
import { importDefinitions } from '../broker/definitions/import.ts';
import { describeError, UsageError } from '../support/errors.ts';

export interface DefinitionsFile {
  readonly hasAdministrator: boolean;
  importInto(broker: Broker): Promise<void>;
}

export async function readDefinitionsFile(file: string): Promise<DefinitionsFile> {
  const refuse = (cause: unknown): never => {
    throw new UsageError(`cannot import ${file}: ${describeError(cause)}`, { cause });
  };
  const document = await readFile(file).then(parseDocument).catch(refuse);
  return {
    hasAdministrator: document.users.some(({ tags }) => tags?.includes('administrator')),
    async importInto(broker) {
      const actor = { user: '', address: file, door: 'file', isAdministering: true };
      try {
        const { created } = await importDefinitions(broker, document, { keepsExisting: true }, actor);
        broker.logger.info({ file, created }, 'imported definitions');
      } catch (error) {
        if (error instanceof DefinitionsError) refuse(error);
        throw error;
      }
    },
  };
}
