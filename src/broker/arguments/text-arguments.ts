// Arguments from the protocols and routes that carry every value as text.
import { Field } from '../../message/field-table.ts';

/** These are text even when they look like a number. */
const NAMING_ARGUMENTS = new Set([
  'x-dead-letter-exchange',
  'x-dead-letter-routing-key',
  'x-key-header',
  'x-selector',
  'x-subscription',
]);

/** The value is checked later, with the definition or the consumer. */
export function argumentFromText(name: string, text: string): Field {
  if (NAMING_ARGUMENTS.has(name)) return Field.text(text);
  if (text === 'true' || text === 'false') return Field.boolean(text === 'true');
  if (!/^-?\d{1,19}$/.test(text)) return Field.text(text);
  // Clients give the largest 64-bit integer for "no limit".
  return Field.integer(Math.max(-Number.MAX_SAFE_INTEGER, Math.min(Number(text), Number.MAX_SAFE_INTEGER)));
}
