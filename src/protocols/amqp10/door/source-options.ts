// A receiver's filters and link properties, as the consumer arguments that they stand for.
import { Field, type FieldTable } from '../../../message/field-table.ts';
import { SELECTOR_FIELDS } from '../../../message/selector/scalar.ts';
import { compileSelector } from '../../../message/selector/selector.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { Value } from '../codec/value.ts';
import { fieldOf, scalarOf, tableFrom } from '../format/fields.ts';
import { Amqp10Error } from './errors.ts';

export const MOST_FILTER_FIELDS = 16;

const FILTER_CODES = new Map<number | undefined, string>([
  [0x120, 'amqp:sql-filter'],
  [0x173, 'amqp:properties-filter'],
  [0x174, 'amqp:application-properties-filter'],
  [0x468c_0000_0004, 'apache.org:selector-filter:string'],
]);

const ARGUMENT_FILTERS = new Map([
  ['rabbitmq:stream-offset-spec', 'x-stream-offset'],
  ['rabbitmq:stream-filter', 'x-stream-filter'],
  ['rabbitmq:stream-match-unfiltered', 'x-stream-match-unfiltered'],
]);

const PROPERTY_ARGUMENTS = new Map([
  ['rabbitmq:priority', 'x-priority'],
  ['rabbitmq:consumer-timeout', 'x-consumer-timeout'],
]);

/** The protocol lets a broker leave a bad filter out, but few clients check, and they would get messages that they did not select. */
export function readSourceOptions(filters: Value | undefined, properties: Value | undefined): FieldTable {
  const all = new Map<string, Field>();
  for (const [name, field] of tableFrom(properties))
    if (name.startsWith('x-') || PROPERTY_ARGUMENTS.has(name))
      all.set(PROPERTY_ARGUMENTS.get(name) ?? name, field);
  for (const [key, filter] of filters?.asEntries() ?? []) {
    try {
      applyFilter(kindOf(key, filter), filter, all);
    } catch (error) {
      if (!(error instanceof MalformedError)) throw error;
      throw new Amqp10Error('invalid-field', `bad filter ${key.asText()}: ${error.message}`);
    }
  }
  return all;
}

/** Older clients of RabbitMQ give a filter's kind as its key, and no descriptor. */
function kindOf(key: Value, { descriptor = key }: Value): string {
  return descriptor.asText() ?? FILTER_CODES.get(descriptor.asInteger()) ?? '';
}

function applyFilter(kind: string, filter: Value, all: Map<string, Field>): void {
  const argument = ARGUMENT_FILTERS.get(kind);
  if (argument !== undefined) return void all.set(argument, fieldOf(filter) ?? Field.text(''));
  const earlier = all.get('x-selector')?.toString();
  const condition = conditionOf(kind, filter);
  // Alone first, so that a condition with a stray bracket cannot pass as part of the whole.
  compileSelector(condition);
  all.set('x-selector', Field.text(earlier === undefined ? condition : `(${earlier}) AND (${condition})`));
}

function conditionOf(kind: string, filter: Value): string {
  switch (kind) {
    case 'amqp:sql-filter':
      return filter.asText() ?? '';
    case 'amqp:application-properties-filter':
      return allMatch(filter, (name) => `[${name.replaceAll(/[[\]]/g, '$&$&')}]`);
    case 'amqp:properties-filter':
      return allMatch(filter, (name) => {
        const field = SELECTOR_FIELDS.find((each) => each === name.replaceAll('-', '_'));
        if (field === undefined) throw new MalformedError(`there is no property ${name}`);
        return `properties.${field}`;
      });
    case 'apache.org:selector-filter:string':
      throw new Amqp10Error(
        'not-implemented',
        'JMS selectors are not supported: use an SQL filter on a stream',
      );
    default:
      throw new MalformedError('there is no such kind of filter');
  }
}

function allMatch(filter: Value, referenceTo: (name: string) => string): string {
  const wanted = [...(filter.asRecord() ?? [])];
  if (wanted.length === 0 || wanted.length > MOST_FILTER_FIELDS)
    throw new MalformedError(`expected a map of 1 to ${MOST_FILTER_FIELDS} fields`);
  if (wanted.length < filter.asEntries()!.length)
    throw new MalformedError('each field must have a name of its own');
  return wanted.map(([name, value]) => `${referenceTo(name)} ${testFor(value)}`).join(' AND ');
}

function testFor(wanted: Value): string {
  if (wanted.type === 'null') return 'IS NOT NULL';
  if (wanted.type === 'string') return testForString(wanted.asText()!);
  const value = scalarOf(wanted);
  if (value === undefined) throw new MalformedError(`a value of type ${wanted.type} cannot be matched`);
  if (typeof value !== 'string') return `= ${value}`;
  return `= 0x${(wanted.type === 'char' ? Buffer.from(value) : wanted.bytes).toString('hex')}`;
}

/** `&p:` asks for a prefix and `&s:` for a suffix, and `&&` stands for `&`. */
function testForString(text: string): string {
  const quoted = (literal: string): string => `'${literal.replaceAll("'", "''")}'`;
  const affix = text.slice(3).replaceAll(/[%_!]/g, '!$&');
  if (text.startsWith('&p:')) return `LIKE ${quoted(`${affix}%`)} ESCAPE '!'`;
  if (text.startsWith('&s:')) return `LIKE ${quoted(`%${affix}`)} ESCAPE '!'`;
  if (/^&(?!&)/.test(text)) throw new MalformedError(`'${text}' begins with an unknown modifier`);
  return `= ${quoted(text.replace(/^&/, ''))}`;
}
