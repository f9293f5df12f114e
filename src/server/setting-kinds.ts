// What every group of settings is described with.

export interface Setting<Value> {
  readonly placeholder: string;
  readonly help: string;
  /** Takes text as a user types it, or a value of the right type. Gives `undefined` for an invalid value. */
  parse(value: unknown): Value | undefined;
  readonly expected: string;
  readonly isSecret?: boolean;
}

export const text = (placeholder: string, help: string): Setting<string> => ({
  placeholder,
  help,
  expected: 'some text',
  parse: (value) => (typeof value === 'string' && value.trim() !== '' ? value.trim() : undefined),
});
