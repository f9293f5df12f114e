import type { InputHTMLAttributes, TextareaHTMLAttributes, VNode } from 'preact';
import { useId, useState } from 'preact/hooks';
import { useAccount } from '../api/account.ts';
import { reasonOf } from '../api/client.ts';
import type { JsonObject } from '../api/types.ts';
import { visible } from '../format.ts';
import { useRoute } from '../route.ts';

/** A form's values by field name. An unticked checkbox has no entry. */
export type Values = Readonly<Record<string, string>>;

interface Labelled {
  readonly label: string;
  readonly hint?: string;
}

interface Submission {
  readonly onSubmit: (event: SubmitEvent) => void;
  readonly isBusy: boolean;
  readonly failure: string;
}

export function useSubmit(run: (values: Values) => Promise<void>): Submission {
  const [state, setState] = useState({ isBusy: false, failure: '' });
  const onSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    if (state.isBusy) return;
    setState({ isBusy: true, failure: '' });
    run(Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement)) as Values).then(
      () => setState({ isBusy: false, failure: '' }),
      (error: unknown) => setState({ isBusy: false, failure: visible(reasonOf(error), '\n') }),
    );
  };
  return { ...state, onSubmit };
}

function Control(
  props: Labelled & { children: (ids: { id: string; 'aria-describedby'?: string }) => VNode },
): VNode {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{props.label}</label>
      {props.children({ id, 'aria-describedby': props.hint && `${id}-hint` })}
      {props.hint && (
        <p class="note" id={`${id}-hint`}>
          {props.hint}
        </p>
      )}
    </div>
  );
}

const VERBATIM = { spellcheck: false, autocapitalize: 'off', autocomplete: 'off' } as const;

export function InputField({
  label,
  hint,
  ...input
}: Labelled & InputHTMLAttributes<HTMLInputElement>): VNode {
  return (
    <Control label={label} hint={hint}>
      {(ids) => <input {...VERBATIM} {...ids} {...input} />}
    </Control>
  );
}

export function TextArea({
  label,
  hint,
  ...area
}: Labelled & TextareaHTMLAttributes<HTMLTextAreaElement>): VNode {
  return (
    <Control label={label} hint={hint}>
      {(ids) => <textarea rows={3} {...VERBATIM} {...ids} {...area} />}
    </Control>
  );
}

export function Select(
  props: Labelled & {
    name: string;
    among: readonly string[];
    initial?: string;
    onChange?: (value: string) => void;
  },
): VNode {
  const [value, setValue] = useState(props.initial ?? props.among[0]);
  return (
    <Control label={props.label} hint={props.hint}>
      {(ids) => (
        <select
          {...ids}
          name={props.name}
          value={value}
          onChange={({ currentTarget }) => {
            setValue(currentTarget.value);
            props.onChange?.(currentTarget.value);
          }}
        >
          {props.among.map((each) => (
            <option value={each}>{visible(each)}</option>
          ))}
        </select>
      )}
    </Control>
  );
}

export function VhostChoice(): VNode {
  const vhosts = useAccount().access.flatMap(({ vhost, lists }) => (lists ? vhost : []));
  return <Select label="Virtual host" name="vhost" among={vhosts} initial={useRoute().vhost} />;
}

export function Checkbox({
  label,
  ...input
}: { label: string } & InputHTMLAttributes<HTMLInputElement>): VNode {
  const box = { ...input, type: 'checkbox' } as InputHTMLAttributes<HTMLInputElement>;
  return (
    <label class="check">
      <input {...box} />
      {label}
    </label>
  );
}

/** A row of buttons for a choice that takes effect at once. */
export function Switch(props: {
  label: string;
  among: Readonly<Record<string, string>>;
  value: string;
  onChange: (value: string) => void;
}): VNode {
  return (
    <div class="switch" role="group" aria-label={props.label}>
      {Object.entries(props.among).map(([value, title]) => (
        <button type="button" aria-pressed={value === props.value} onClick={() => props.onChange(value)}>
          {title}
        </button>
      ))}
    </div>
  );
}

/** An integer past 2^53 is kept as it was typed, since a double would round it. */
function keepingIntegers(_key: string, value: unknown, context?: { source?: string }): unknown {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  const source = context?.source;
  if (source === undefined) throw new Error('this browser would round so large a number');
  if (!/^-?\d+$/.test(source)) return value;
  if (BigInt.asIntN(64, BigInt(source)) !== BigInt(source)) throw new Error(`${source} does not fit 64 bits`);
  return (JSON as JSON & { rawJSON(text: string): unknown }).rawJSON(source);
}

/** Parses a field that holds a JSON object. An empty field gives an empty object. */
export function tableIn(text: string, label: string): JsonObject {
  let value: unknown;
  try {
    value = JSON.parse(text.trim() || '{}', keepingIntegers);
  } catch (error) {
    throw new Error(`${label}: this cannot be read as JSON (${reasonOf(error)}).`, { cause: error });
  }
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value as JsonObject;
  throw new Error(`${label}: expected a JSON object, such as {"name": "value"}.`);
}
