/** Why a request was refused. Each door maps these reasons to its own codes. */
export type Refusal =
  | 'access-refused'
  /** Another consumer or producer has exclusive use of the queue or topic. */
  | 'in-use'
  /** The user has no permission at all in the virtual host. */
  | 'no-entry'
  | 'not-found'
  | 'locked'
  | 'precondition-failed'
  | 'not-allowed'
  | 'not-implemented'
  /** A consumer's hash ranges conflict with those of the other consumers. */
  | 'unassignable'
  | 'invalid-name'
  | 'incompatible-schema'
  /** Another producer has taken the topic, for good. */
  | 'fenced'
  /** A passing condition, so the request is worth trying again. */
  | 'unavailable';

/** A request that the broker understood and will not carry out. */
export class RefusedError extends Error {
  readonly refusal: Refusal;
  /** The property or argument of a declaration that is at fault, such as `durable` or `x-expires`. */
  readonly field: string | undefined;

  constructor(refusal: Refusal, message: string, field?: string) {
    super(message);
    this.refusal = refusal;
    this.field = field;
  }
}

/** The subject of a request is on another node now, or is on its way there. */
export class MovedError extends RefusedError {
  constructor(subject: string) {
    super('unavailable', `${subject} has moved to another node`);
  }
}

/** A virtual host cannot be deleted until its protection is lifted. */
export class ProtectedError extends RefusedError {
  constructor(vhost: string) {
    super(
      'precondition-failed',
      `Refusing to delete virtual host '${vhost}' because it is protected from deletion`,
    );
  }
}

/** A virtual host has as many queues as its `max-queues` allows. */
export class QueueLimitError extends RefusedError {
  constructor(message: string) {
    super('precondition-failed', message);
  }
}

/** The archive is down or missing, or has returned damage. Everything that does not need the archive goes on. */
export class ArchiveError extends RefusedError {
  constructor(message: string) {
    super('unavailable', message);
  }
}

/** The LDAP directory is down or slow, so a login can be neither accepted nor refused. */
export class DirectoryError extends RefusedError {
  constructor(message: string) {
    super('unavailable', `${message}: try again in a few seconds`);
  }
}

/** Bytes that do not follow their format. */
export class MalformedError extends Error {}

/** A data directory that cannot be used: it is damaged, locked, of another format, or its disk failed. */
export class StorageError extends Error {}

/** Stored bytes are missing or corrupt, so `keyway check` may salvage the rest. */
export class DamageError extends StorageError {}

/** This run of a node may no longer act for its cluster. The node drops all of its state in memory, and joins afresh. */
export class EjectedError extends StorageError {}

/** An I/O thread has ended unasked, and its clients' sockets with it. */
export class ThreadError extends Error {}

/** A wrong flag, variable, configuration key or option. */
export class UsageError extends Error {}

/** For the `catch` of a wait that no longer matters once the queue has moved. */
export function unlessMoved(error: unknown): void {
  if (!(error instanceof MovedError)) throw error;
}

export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Reports an error in parsing stored bytes as damage. An error from the disk itself is returned unchanged. */
export function asDamage(error: unknown, place: string): unknown {
  const isSystemError = error instanceof Error && 'code' in error && /^E[A-Z]+$/.test(String(error.code));
  if (error instanceof StorageError || isSystemError) return error;
  return new DamageError(`${place} is damaged: ${describeError(error)}`, { cause: error });
}

export function hasErrorCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}

/** The process, or the machine, has no file descriptor to spare for now. */
export function isOutOfDescriptors(error: unknown): boolean {
  return hasErrorCode(error, 'EMFILE', 'ENFILE');
}

export function preconditionFailed(detail: string, field?: string): RefusedError {
  return new RefusedError('precondition-failed', detail, field);
}
