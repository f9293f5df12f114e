// The headers that stand for the arguments of a queue or of a consumer.
import { QUEUE_ARGUMENTS } from '../../../broker/arguments/queue-arguments.ts';
import { argumentFromText } from '../../../broker/arguments/text-arguments.ts';
import { Field, type FieldTable } from '../../../message/field-table.ts';
import type { Headers } from '../codec/versions.ts';

const LONGEST_NAME = 255;

/** A stream's consumers choose their own dispatch and dead letters, where another queue has those for all its consumers. */
function isQueueArgument(name: string, isStream: boolean): boolean {
  if (name === 'x-queue-type') return true;
  if (!Object.hasOwn(QUEUE_ARGUMENTS, name) || name === 'x-consumer-timeout') return false;
  return !isStream || !QUEUE_ARGUMENTS[name][0].includes('named');
}

export function queueArgumentsOf(headers: Headers, isStream: boolean): FieldTable {
  return tableOf(headers, (name) => isQueueArgument(name, isStream));
}

export function consumerArgumentsOf(headers: Headers, isStream: boolean): FieldTable {
  return tableOf(headers, (name) => name !== 'x-queue-name' && !isQueueArgument(name, isStream));
}

function tableOf(headers: Headers, isChosen: (name: string) => boolean): FieldTable {
  const chosen = [...headers].filter(
    ([name]) => name.startsWith('x-') && Buffer.byteLength(name) <= LONGEST_NAME && isChosen(name),
  );
  return new Map(chosen.map(([name, value]) => [name, fieldOf(name, value)]));
}

function fieldOf(name: string, text: string): Field {
  if (name === 'x-stream-filter') return Field.array(text.split(',').map((value) => Field.text(value)));
  const [, kind, digits] = /^(offset|timestamp)=(\d{1,15})$/.exec(text) ?? [];
  if (name !== 'x-stream-offset' || kind === undefined) return argumentFromText(name, text);
  return kind === 'offset' ? Field.integer(Number(digits)) : Field.timestamp(Number(digits) * 1000);
}
