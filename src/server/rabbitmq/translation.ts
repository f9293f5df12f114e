import { UsageError } from '../../support/errors.ts';
import { parseSetting, settingKey, type Settings } from '../settings.ts';
import type { Entry } from './entry.ts';

const BOOLEANS = new Map(Object.entries({ true: true, on: true, false: false, off: false }));

/** RabbitMQ's entries on their way to becoming settings. Each entry is taken once, and then used, ignored or refused. */
export class Translation {
  /** The settings from Keyway's own sources, which win. */
  readonly given: Partial<Settings>;
  readonly settings: Partial<Settings> = {};
  readonly notices: string[] = [];
  readonly refusals: string[] = [];
  /** By key, in lower case. */
  readonly #left = new Map<string, Entry>();

  constructor(given: Partial<Settings>) {
    this.given = given;
  }

  add(entry: Entry, key = entry.key): void {
    const earlier = this.peek(key.toLowerCase());
    if (earlier !== undefined && earlier.value !== entry.value)
      this.ignore(earlier, `${entry.source} overrides it`);
    if (entry.value.startsWith('encrypted:')) this.refuse(entry, 'Keyway cannot decrypt a value');
    else this.#left.set(key.toLowerCase(), { ...entry, key });
  }

  peek(key: string): Entry | undefined {
    return this.#left.get(key);
  }

  take(key: string): Entry | undefined {
    const entry = this.#left.get(key);
    this.#left.delete(key);
    return entry;
  }

  /** Takes `prefix` and the keys under it, in the order of their keys. */
  takeUnder(prefix: string): Entry[] {
    const keys = [...this.#left.keys()].filter((key) => `${key}.`.startsWith(`${prefix}.`));
    return keys
      .toSorted((one, other) => one.localeCompare(other, 'en', { numeric: true }))
      .map((key) => this.take(key)!);
  }

  takeRest(): Entry[] {
    return Array.from(this.#left.keys(), (key) => this.take(key)!);
  }

  /** Does nothing without an entry. */
  set(name: keyof Settings, entry: Entry | undefined, value: unknown = entry?.value): void {
    if (entry === undefined) return;
    const parsed = parseSetting(name, value, entry.source);
    if (this.given[name] === undefined) Object.assign(this.settings, parsed);
    else if (this.given[name] !== parsed[name])
      this.ignore(entry, `the setting ${settingKey(name)} overrides it`);
  }

  /** For a file that RabbitMQ names for each group of ports, and Keyway once. */
  setForAllPorts(name: 'tlsCert' | 'tlsKey' | 'tlsClientCa', entry: Entry | undefined): void {
    const earlier = this.settings[name];
    if (entry === undefined || earlier === undefined || earlier === entry.value) this.set(name, entry);
    else this.refuse(entry, `all ports have the same ${settingKey(name)}, and another has ${earlier}`);
  }

  ignore(entry: Entry | undefined, reason: string): void {
    if (entry !== undefined) this.notices.push(`${entry.source} has no effect: ${reason}`);
  }

  refuse({ source }: Entry, reason: string): void {
    this.refusals.push(`${source}: ${reason}`);
  }
}

export function isOn(entry: Entry | undefined): boolean | undefined {
  if (entry === undefined) return undefined;
  return BOOLEANS.get(entry.value.toLowerCase()) ?? refuseValue(entry, 'true or false');
}

export function refuseValue({ source, value }: Entry, expected: string): never {
  throw new UsageError(`${source} must be ${expected}, not ${JSON.stringify(value)}`);
}
