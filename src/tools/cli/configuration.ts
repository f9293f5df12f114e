import { readFileSync } from 'node:fs';
import { parse as parseToml } from 'smol-toml';
import {
  parseSetting,
  SERVE_DEFAULTS,
  SETTING_NAMES,
  settingKey,
  type Settings,
  withDefaults,
} from '../../server/settings.ts';
import { describeError, UsageError } from '../../support/errors.ts';
import { unknownName } from '../../support/suggest.ts';

const variableOf = (name: string): string => `KEYWAY_${settingKey(name).replaceAll('-', '_').toUpperCase()}`;

/** A flag wins over a variable, and a variable over the file. */
export function configure(
  flags: Record<string, string | undefined>,
  environment: NodeJS.ProcessEnv,
): Settings {
  const file = flags.config ?? environment.KEYWAY_CONFIG;
  const given = file ? readFile(file) : {};
  for (const name of SETTING_NAMES) {
    const variable = environment[variableOf(name)];
    if (flags[name] !== undefined)
      Object.assign(given, parseSetting(name, flags[name], `--${settingKey(name)}`));
    else if (variable) Object.assign(given, parseSetting(name, variable, variableOf(name)));
  }
  return withDefaults(given, SERVE_DEFAULTS);
}

function readFile(path: string): Partial<Settings> {
  let entries: [string, unknown][];
  try {
    entries = Object.entries(parseToml(new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path))));
  } catch (error) {
    throw new UsageError(`cannot read ${path} as TOML in UTF-8: ${describeError(error)}`, { cause: error });
  }
  const settings: Partial<Settings> = {};
  const plain = (key: string): string => key.replaceAll(/[-_]/g, '').toLowerCase();
  for (const [key, value] of entries) {
    const name = SETTING_NAMES.find((each) => plain(each) === plain(key));
    if (name === undefined) throw unknownName(`key in ${path}:`, key, SETTING_NAMES.map(settingKey));
    if (name in settings) throw new UsageError(`${path} sets ${settingKey(name)} twice`);
    Object.assign(settings, parseSetting(name, value, `${key} in ${path}`));
  }
  return settings;
}
