// A field for each argument of a declaration. The broker ignores an argument that it does not know, so none is typed by name.
import type { VNode } from 'preact';
import type { JsonObject } from '../api/types.ts';
import { InputField, Select, TextArea, type Values } from './form.tsx';

export interface ArgumentField {
  readonly name: string;
  readonly label: string;
  /** A list stands for a choice. */
  readonly kind: 'count' | 'text' | 'age' | 'flag' | 'lines' | readonly string[];
  /** The types of queue or exchange that take the argument, by default all. */
  readonly types?: readonly string[];
}

export const AGE_INPUT = {
  pattern: '0*[1-9]\\d*[YMDhms]',
  title: 'A number and one of Y, M, D, h, m and s, such as 7D',
  placeholder: '7D',
};

export const linesOf = (text: string): string[] => text.split('\n').flatMap((line) => line.trim() || []);

export function ArgumentFields({ of, type }: { of: readonly ArgumentField[]; type: string }): VNode {
  const fields = of.filter(({ types }) => types?.includes(type) ?? true);
  return (
    <fieldset>
      <legend class="note">Optional</legend>
      {fields.map((field) => (
        <Field key={field.name} {...field} />
      ))}
    </fieldset>
  );
}

function Field({ name, label, kind }: ArgumentField): VNode {
  const common = { name, label, hint: name };
  if (kind === 'count') return <InputField {...common} type="number" min={0} max={Number.MAX_SAFE_INTEGER} />;
  if (kind === 'text') return <InputField {...common} />;
  if (kind === 'age') return <InputField {...common} {...AGE_INPUT} />;
  if (kind === 'lines') return <TextArea {...common} rows={2} />;
  return <Select {...common} among={['', ...(kind === 'flag' ? ['yes', 'no'] : kind)]} />;
}

/** The arguments of the fields that are filled in. */
export function argumentsIn(values: Values, fields: readonly ArgumentField[]): JsonObject {
  const valueOf = ({ name, kind }: ArgumentField): unknown => {
    if (kind === 'count') return Number(values[name]);
    if (kind === 'lines') return linesOf(values[name]);
    return kind === 'flag' ? values[name] === 'yes' : values[name];
  };
  return Object.fromEntries(
    fields.filter(({ name }) => values[name]).map((each) => [each.name, valueOf(each)]),
  );
}
