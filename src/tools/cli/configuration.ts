import { readFileSync } from 'node:fs';
import { parse as parseToml, TomlError } from 'smol-toml';
import { addRabbitmqSettings, type RabbitmqSettings } from '../../server/rabbitmq/index.ts';
import {
  isSameName,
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

/** Kubernetes gives each pod such a value for each service, so a service `keyway-amqp` sets `KEYWAY_AMQP_PORT`. */
const SERVICE_ADDRESS = /^(tcp|udp|sctp):\/\/\S+:\d+$/;

type Flags = Record<string, string | undefined>;

/** Keyway's own settings win over all that is RabbitMQ's. */
export function configure(
  flags: Flags,
  variables: NodeJS.ProcessEnv,
): Settings & Pick<RabbitmqSettings, 'notices'> {
  const given = readOwnSettings(flags, variables);
  const { settings, notices } = addRabbitmqSettings(given, withoutServices(variables));
  return { ...withDefaults(settings, SERVE_DEFAULTS), notices };
}

function withoutServices(variables: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return Object.fromEntries(
    Object.entries(variables).filter(
      ([name, value = '']) => !(name.endsWith('_PORT') && SERVICE_ADDRESS.test(value)),
    ),
  );
}

/** A flag wins over a variable, and a variable over the file. */
export function readOwnSettings(flags: Flags, variables: NodeJS.ProcessEnv): Partial<Settings> {
  const environment = withoutServices(variables);
  const file = flags.config ?? environment.KEYWAY_CONFIG;
  const given = file ? readFile(file) : {};
  for (const name of SETTING_NAMES) {
    const variable = environment[variableOf(name)];
    if (flags[name] !== undefined)
      Object.assign(given, parseSetting(name, flags[name], `--${settingKey(name)}`));
    else if (variable) Object.assign(given, parseSetting(name, variable, variableOf(name)));
  }
  return given;
}

function readFile(path: string): Partial<Settings> {
  let entries: [string, unknown][];
  try {
    entries = Object.entries(parseToml(new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path))));
  } catch (error) {
    // The library's message goes on to quote the lines around the fault, which may have a password.
    const [cause] = describeError(error).split('\n');
    const place = error instanceof TomlError ? `, at line ${error.line}, column ${error.column}` : '';
    throw new UsageError(`cannot read ${path} as TOML in UTF-8: ${cause}${place}`);
  }
  const settings: Partial<Settings> = {};
  for (const [key, value] of entries) {
    const name = settingNamed(key);
    if (name === undefined) throw unknownName(`key in ${path}:`, key, SETTING_NAMES.map(settingKey));
    if (name in settings) throw new UsageError(`${path} sets ${settingKey(name)} twice`);
    const stray = findStraySetting(value);
    if (stray !== undefined)
      throw new UsageError(`${stray} in ${path} must come before [${key}], or TOML puts it in that table`);
    Object.assign(settings, parseSetting(name, value, `${key} in ${path}`));
  }
  return settings;
}

function settingNamed(key: string): keyof Settings | undefined {
  return SETTING_NAMES.find((name) => isSameName(name, key));
}

/** Every table gives scopes to roles or groups, and a role may have a setting's name, such as `audit`. */
function findStraySetting(table: unknown): string | undefined {
  if (typeof table !== 'object' || table === null) return undefined;
  const hasScope = (value: unknown): boolean => /(tag|configure|write|read):/.test(JSON.stringify(value));
  return Object.entries(table).find(([key, value]) => settingNamed(key) && !hasScope(value))?.[0];
}
