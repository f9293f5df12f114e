// A stream's arguments as the stream protocol and the API of super streams give them: as text, and without their `x-`.
import { Field, type FieldTable } from '../../message/field-table.ts';
import { QUEUE_ARGUMENTS, type QueueDefinition } from './queue-arguments.ts';
import { argumentFromText } from './text-arguments.ts';

/** An unknown name is left out. The others are checked with the definition, which refuses those that only queues take. */
export function streamArgumentsOf(given: Iterable<readonly [name: string, value: string]>): FieldTable {
  const all = new Map<string, Field>();
  for (const [shortName, value] of given) {
    const name = shortName.startsWith('x-') ? shortName : `x-${shortName}`;
    if (Object.hasOwn(QUEUE_ARGUMENTS, name)) all.set(name, argumentFromText(name, value));
  }
  return all;
}

export function streamDefinition(name: string, all: FieldTable): QueueDefinition {
  const typed = new Map(all).set('x-queue-type', Field.text('stream'));
  return { name, durable: true, exclusive: false, autoDelete: false, arguments: typed };
}
