import type { ZodError } from 'zod';
import { RefusedError } from '../../support/errors.ts';
import { formatPath } from './shapes.ts';

export const MOST_LISTED = 100;

export type Path = readonly PropertyKey[];

export interface DefinitionsFault {
  /** Empty for the file as a whole. */
  readonly path: string;
  readonly message: string;
}

/** The definitions have faults, so nothing was imported. */
export class DefinitionsError extends RefusedError {
  /** The first `MOST_LISTED` faults. */
  readonly faults: readonly DefinitionsFault[];

  constructor(faults: readonly DefinitionsFault[]) {
    const listed = faults.slice(0, MOST_LISTED);
    const lines = listed.map(({ path, message }) => (path === '' ? message : `${path}: ${message}`));
    if (faults.length > listed.length) lines.push(`and ${faults.length - listed.length} more`);
    super('precondition-failed', lines.join('\n'));
    this.faults = listed;
  }
}

export function faultAt(path: Path, message: string): DefinitionsFault {
  return { path: formatPath(path), message };
}

export function faultsOfZod({ issues }: ZodError, base: Path = []): DefinitionsFault[] {
  return issues.flatMap((issue) =>
    issue.code === 'unrecognized_keys'
      ? issue.keys.map((key) => faultAt([...base, ...issue.path, key], 'this key is not known'))
      : faultAt([...base, ...issue.path], issue.message),
  );
}
