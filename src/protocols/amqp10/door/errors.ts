import { describeError, MalformedError, type Refusal, RefusedError } from '../../../support/errors.ts';
import { FramingError } from '../codec/frames.ts';
import { encode } from '../codec/performatives.ts';
import type { Value } from '../codec/value.ts';

/** Each condition, after its `amqp:`, and what an error with it ends. */
const SCOPES = {
  'not-found': 'link',
  'unauthorized-access': 'link',
  'resource-limit-exceeded': 'link',
  'not-allowed': 'link',
  'invalid-field': 'link',
  'not-implemented': 'link',
  'resource-locked': 'link',
  'precondition-failed': 'link',
  'resource-deleted': 'link',
  'link:detach-forced': 'link',
  'link:message-size-exceeded': 'session',
  'session:unattached-handle': 'session',
  'session:handle-in-use': 'session',
  'internal-error': 'connection',
  'decode-error': 'connection',
  'illegal-state': 'connection',
  'connection:forced': 'connection',
  'connection:framing-error': 'connection',
} as const;

type Condition = keyof typeof SCOPES;
type Scope = (typeof SCOPES)[Condition];

const CONDITION_FOR_REFUSAL: Partial<Record<Refusal, Condition>> = {
  'access-refused': 'unauthorized-access',
  'no-entry': 'unauthorized-access',
  'in-use': 'resource-locked',
  locked: 'resource-locked',
  'not-found': 'not-found',
  'not-allowed': 'not-allowed',
  'not-implemented': 'not-implemented',
  'invalid-name': 'invalid-field',
  unavailable: 'link:detach-forced',
};

/** With its frame, an error fits the smallest frame size that a client may ask for. */
const LONGEST_DESCRIPTION = 380;

/** An error that ends a link, a session or a connection. */
export class Amqp10Error extends Error {
  readonly condition: Condition;
  readonly scope: Scope;

  constructor(
    condition: Condition,
    description: string,
    { scope, cause }: { scope?: Scope; cause?: unknown } = {},
  ) {
    super(description, { cause });
    this.condition = condition;
    this.scope = scope ?? SCOPES[condition];
  }

  static from(error: unknown): Amqp10Error {
    if (error instanceof Amqp10Error) return error;
    if (error instanceof RefusedError) {
      const condition =
        error.field === 'user_id' ? 'unauthorized-access' : CONDITION_FOR_REFUSAL[error.refusal];
      return new Amqp10Error(condition ?? 'precondition-failed', error.message);
    }
    if (error instanceof FramingError) return new Amqp10Error('connection:framing-error', error.message);
    if (error instanceof MalformedError) return new Amqp10Error('decode-error', error.message);
    return new Amqp10Error('internal-error', describeError(error), { cause: error });
  }

  /** Whether the client's unsettled messages go back without counting as failed. */
  get isBrokersFault(): boolean {
    return ['internal-error', 'connection:forced', 'link:detach-forced'].includes(this.condition);
  }

  toValue(info?: Value): Value {
    const { read } = new TextEncoder().encodeInto(this.message, new Uint8Array(LONGEST_DESCRIPTION));
    const description = read < this.message.length ? `${this.message.slice(0, read)}...` : this.message;
    return encode('error', { condition: `amqp:${this.condition}`, description, info });
  }
}
