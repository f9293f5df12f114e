import type { FieldTable } from '../../../message/field-table.ts';
import type { Value } from '../codec/value.ts';
import { tableFrom } from '../format/fields.ts';

/** A request of management that is refused with this status. */
export class BadRequest extends Error {
  readonly status: number;

  constructor(message: string, status = 400) {
    super(message);
    this.status = status;
  }
}

type Body = Record<string, boolean | string | FieldTable>;
type Widened<Defaults> = {
  [Name in keyof Defaults]: Defaults[Name] extends boolean ? boolean : Defaults[Name];
};

/** A request's fields. `defaults` says which there may be, and of what types. */
export function readBody<Defaults extends Body>(body: Value, defaults: Defaults): Widened<Defaults> {
  if (body.type !== 'map') throw new BadRequest('the body of this request must be a map');
  const fields: Body = { ...defaults };
  for (const [name, value] of body.asRecord()!) {
    if (!Object.hasOwn(defaults, name)) throw new BadRequest(`there is no field '${name}'`);
    if (value.type === 'null') continue;
    const given = value.type === 'map' ? argumentsOf(value) : (value.asBoolean() ?? value.asText());
    if (typeof given !== typeof defaults[name])
      throw new BadRequest(`the field '${name}' cannot be of type ${value.type}`);
    fields[name] = given!;
  }
  return fields as Widened<Defaults>;
}

function argumentsOf(map: Value): FieldTable {
  const all = tableFrom(map);
  if (all.size < map.asEntries()!.length)
    throw new BadRequest('an argument has a name or a value that cannot be stored');
  return all;
}
