// Messages that a check cannot read are a finding of their own, and must not hide the other findings.
import { ArchiveError, DamageError, describeError, hasErrorCode } from '../../support/errors.ts';
import { command, type Finding, type HostName } from './finding.ts';

/** Throws `error` again unless it says that stored messages cannot be read. */
export function adviseOnUnreadable(
  vhost: HostName,
  what: string,
  error: unknown,
): Pick<Finding, 'kind' | 'detail' | 'fix'> {
  const isLocal = error instanceof DamageError || hasErrorCode(error, 'EIO');
  if (!isLocal && !(error instanceof ArchiveError)) throw error;
  return {
    kind: 'unreadable',
    detail: `Some of its ${what} cannot be read, so they were not examined: ${describeError(error)}`,
    fix: isLocal ? 'keyway check --help' : command(vhost, 'list_queues', []),
  };
}
