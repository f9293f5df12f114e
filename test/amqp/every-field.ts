import { Field, tableOf } from '../../src/message/field-table.ts';
import { field } from '../support/raw-amqp.ts';

const SCALARS = {
  void: field('V', ''),
  bool: field('t', '01'),
  byte: field('b', '80'),
  unsignedByte: field('B', 'ff'),
  short: field('s', '8001'),
  unsignedShort: field('u', 'fffe'),
  int: field('I', '80000001'),
  unsignedInt: field('i', 'fffffffe'),
  longPastDoublePrecision: field('l', '7ffffffffffffffd'),
  float: field('f', '3fc00000'),
  double: field('d', '400921fb54442d18'),
  decimal: field('D', '020000013a'),
  timestamp: field('T', '0000000065000000'),
  text: Field.text('grüße'),
  emptyText: Field.text(''),
  textThatIsNotUtf8: field('S', 'ff00fe'),
  bytes: field('x', '00ceff'),
};

/** A value of each type but `L`, under names that are not in sorted order. */
export const EVERY_FIELD = {
  ...SCALARS,
  array: Field.array([...Object.values(SCALARS), Field.array([])]),
  table: Field.table(tableOf({ ...SCALARS, empty: Field.table(tableOf({})) })),
};
