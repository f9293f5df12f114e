// The API keeps RabbitMQ's words, which clients match on. People are given sentences.
import type { FailureJson } from '../../http/answers.ts';

/** The Erlang terms in RabbitMQ's refusals. */
const TERMS: readonly [term: RegExp, words: string][] = [
  [/\{value_negative,(-\d+)\}/g, '$1 is negative'],
  [/\{value_(?:zero|too_small),(\d+)\}/g, '$1 is too small'],
  [/\{(?:value_too_large|max_value_exceeded),(\d+)\}/g, '$1 is too large'],
  [/\{unacceptable_type,(\w+)\}/g, 'a value of the type $1 does not fit here'],
  [/\binvalid_max_age\b/g, 'expected a number and one of Y, M, D, h, m and s, such as 7D'],
  [/\binvalid_(overflow|dlx_strategy|queue_locator_arg)\b/g, 'this is not one of its choices'],
  [/\brouting_key_but_no_dlx_defined\b/g, 'it needs a dead-letter exchange'],
  [/^Validation failed: /g, ''],
  [/^not_json$/g, 'this is not JSON'],
  [/^Not Found$/g, 'it does not exist, or no longer does'],
  [/^vhost_not_found$/g, 'there is no such virtual host'],
];

export function explain(status: number, failure: Partial<FailureJson> = {}): string {
  const { reason = `the broker answered with status ${status}`, required_tag: tag, missing } = failure;
  if (tag !== undefined) return `This takes the ${tag} tag, which you lack.`;
  if (missing !== undefined) return `There is no such ${missing === 'vhost' ? 'virtual host' : 'user'}.`;
  const words = TERMS.reduce((text, [term, plain]) => text.replace(term, plain), reason);
  // A reason that starts with the name of a field keeps that name as it is.
  return words.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.?])$/, '.');
}
