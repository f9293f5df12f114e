// How commands put keys, bodies and figures into words.
import { counted } from '../../support/counted.ts';

const MOST_NAMED = 10;

/** What the broker says of a key in a census, a backlog or a preview. */
export interface KeyShare {
  readonly key: string;
  readonly messages: number;
  readonly percent: number;
  readonly isShape?: boolean;
  readonly isEstimate?: boolean;
}

export interface Replayed {
  readonly replayed: number;
  readonly kept: number;
  readonly full: readonly string[];
}

/** A key that could pass for the empty one, or not be seen at all, is quoted. */
export function keyText(key: string): string {
  if (key === '') return '(untagged)';
  return /^[("\s]|\s$/.test(key) ? JSON.stringify(key) : key;
}

export function exchangeText(name: string): string {
  return name || 'amq.default';
}

export function bodyText(payload: string, encoding: string): string {
  return encoding === 'base64' ? `base64:${payload}` : payload;
}

/** Only none is 0%, and only all is 100%. */
export function percentText(percent: number): string {
  const rounded = Number(percent.toFixed(1));
  if (rounded === 0 && percent > 0) return '<0.1%';
  return rounded === 100 && percent < 100 - 1e-9 ? '>99.9%' : `${rounded}%`;
}

/** For a table's last column. */
export function noteOf({ isShape, isEstimate }: Partial<KeyShare>): string {
  return [isShape && 'shape', isEstimate && 'estimate'].filter(Boolean).join(', ');
}

export function quoted(names: readonly string[]): string {
  const rest = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : '';
  return (
    names
      .slice(0, MOST_NAMED)
      .map((name) => `'${name}'`)
      .join(', ') + rest
  );
}

export function keptText({ kept }: Replayed): string {
  return kept === 0 ? '' : ` Still held, for want of a binding: ${counted(kept, 'message')}.`;
}

/** A replay that a full queue stopped is a failure, though what it did stands. */
export function checkFinished({ full }: Replayed): void {
  if (full.length === 0) return;
  throw new Error(
    `stopped at the full queue ${quoted([...new Set(full)])}. The rest is still held: run 'keyway held replay' when there is room`,
  );
}
