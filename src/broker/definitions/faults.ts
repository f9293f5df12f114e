import type { ZodError } from 'zod';
import { RefusedError } from '../../support/errors.ts';
import { formatPath } from './shapes.ts';

const MOST_LISTED = 100;

export type Path = readonly PropertyKey[];

export interface Fault {
  /** Empty for the file as a whole. */
  readonly path: string;
  readonly message: string;
}

/** Definitions of which nothing was imported. */
export class DefinitionsError extends RefusedError {
  /** The first hundred. */
  readonly faults: readonly Fault[];

  constructor(faults: readonly Fault[]) {
    const listed = faults.slice(0, MOST_LISTED);
    const lines = listed.map(({ path, message }) => (path === '' ? message : `${path}: ${message}`));
    if (faults.length > listed.length) lines.push(`and ${faults.length - listed.length} more`);
    super('precondition-failed', lines.join('\n'));
    this.faults = listed;
  }
}

export function faultAt(path: Path, message: string): Fault {
  return { path: formatPath(path), message };
}

export function faultsOf({ issues }: ZodError, base: Path = []): Fault[] {
  return issues.flatMap((issue) =>
    issue.code === 'unrecognized_keys'
      ? issue.keys.map((key) => faultAt([...base, ...issue.path, key], 'this key is not known'))
      : faultAt([...base, ...issue.path], issue.message),
  );
}
