// Between a message's annotations and application properties, and the neutral view's headers.
import { Field, type FieldTable, tableOf } from '../../../message/field-table.ts';
import type { Message } from '../../../message/message.ts';
import { Code } from '../codec/types.ts';
import { type Entry, Value } from '../codec/value.ts';
import { tableFrom, valueOf } from './fields.ts';
import { LONGEST_TTL, PropertyField, type Sections } from './sections.ts';

export const COPY_KEYS = 'x-cc';
export const BASIC_TYPE = 'x-basic-type';
const DEATHS = 'x-opt-deaths';
const RECEIVED_TIME = 'x-opt-rabbitmq-received-time';
/** The annotations that stand for a message's address and properties, and so are no headers. */
const NOT_HEADERS = /^x-(basic-|exchange$|routing-key$)/;
const LONGEST_SHORT_STRING = 255;

const ID_HEADERS = [
  ['x-message-id', PropertyField['message-id']],
  ['x-correlation-id', PropertyField['correlation-id']],
] as const;

/** An id that is binary or long is a header, since it does not fit the property. */
export function isIdInHeader({ type, bytes }: Value): boolean {
  return type === 'binary' || bytes.length > LONGEST_SHORT_STRING;
}

export function headersOf(sections: Sections): FieldTable {
  const headers = new Map<string, Field>();
  const { annotations } = sections;
  for (const [name, field] of tableFrom(annotations)) {
    if (name === COPY_KEYS) headers.set('CC', field);
    else if (name === DEATHS) headers.set('x-death', Field.array(deathTables(field)));
    else if (name === RECEIVED_TIME && field.tag === 'T')
      headers.set(
        'timestamp_in_ms',
        Field.integer(annotations!.asRecord()!.get(name)!.bytes.readUIntBE(2, 6)),
      );
    else if (name.startsWith('x-') && !NOT_HEADERS.test(name)) headers.set(name, field);
  }
  for (const [name, field] of ID_HEADERS) {
    const id = sections.property(field);
    if (id && isIdInHeader(id)) headers.set(name, new Field(id.type === 'binary' ? 'x' : 'S', id.bytes));
  }
  for (const [name, field] of tableFrom(sections.applicationProperties))
    if (!headers.has(name)) headers.set(name, field);
  return headers;
}

/** The annotations that stand for those of `headers` whose names begin with `x-`. */
export function annotationsFor(headers: FieldTable, message: Message): Entry[] {
  const entries = new Map<string, Value>();
  for (const [name, field] of headers) {
    if (name === 'CC' && field.tag === 'A') entries.set(COPY_KEYS, valueOf(field));
    else if (name === 'x-death' && field.tag === 'A') entries.set(DEATHS, deathMaps(field, message));
    else if (name.startsWith('x-') && !entries.has(name)) entries.set(name, valueOf(field));
  }
  return Array.from(entries, ([name, value]) => [Value.symbol(name), value]);
}

/** An application property cannot be a list or a map. */
export function applicationPropertiesFor(headers: FieldTable): Entry[] {
  return [...headers]
    .filter(([name, { tag }]) => !name.startsWith('x-') && tag !== 'A' && tag !== 'F')
    .map(([name, field]) => [Value.string(name), valueOf(field)]);
}

function deathTables(deaths: Field): Field[] {
  const tables = (deaths.asArray() ?? []).flatMap((death) => death.asTable() ?? []);
  return tables.map((death) => {
    const ttl = death.get('ttl')?.asInteger();
    const table = new Map(ttl === undefined ? [] : tableOf({ 'original-expiration': String(ttl) }));
    for (const name of ['count', 'reason', 'queue', 'first-time', 'exchange', 'routing-keys'])
      if (death.has(name)) table.set(name === 'first-time' ? 'time' : name, death.get(name)!);
    return Field.table(table);
  });
}

/** The history has the time of each entry's first death only. That of the latest death is the dead letter's arrival. */
function deathMaps(deaths: Field, { recentDeaths, arrivedAt }: Message): Value {
  const tables = deaths.asArray()!.flatMap((death) => death.asTable() ?? []);
  const maps = tables.map((death, index) => {
    const text = (name: string): string => death.get(name)?.asText() ?? '';
    const firstTime = death.get('time')?.asEpochMs() ?? 0;
    const ttl = Number.parseInt(text('original-expiration'));
    const keys = death.get('routing-keys')?.asArray() ?? [];
    return Value.record({
      ttl: ttl >= 0 ? Value.uint(Math.min(ttl, LONGEST_TTL)) : undefined,
      queue: Value.string(text('queue')),
      reason: Value.symbol(text('reason')),
      count: Value.ulong(Math.max(death.get('count')?.asInteger() ?? 1, 0)),
      'first-time': Value.timestamp(firstTime),
      'last-time': Value.timestamp(index === 0 && recentDeaths > 0 ? Math.floor(arrivedAt) : firstTime),
      exchange: Value.string(text('exchange')),
      'routing-keys': Value.array(
        Code.string32,
        keys.map((key) => Value.string(key.toString())),
      ),
    });
  });
  return Value.array(Code.map32, maps);
}
