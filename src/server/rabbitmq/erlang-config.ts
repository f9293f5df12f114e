// Turns settings in Erlang's syntax, from a .config file or from the VM's arguments, into the keys of rabbitmq.conf.
import { UsageError } from '../../support/errors.ts';
import type { Entry, TextFile } from './entry.ts';
import { parseTerms, type Term } from './erlang-terms.ts';

type Pair = readonly [key: string, value: string];

const isPair = (term: Term): term is readonly [string, Term] =>
  typeof term !== 'string' && term.length === 2 && typeof term[0] === 'string';

/** The settings whose form in rabbitmq.conf is not simply the path to each value. */
const CONVERSIONS: readonly (readonly [key: RegExp, convert: (term: Term, key: string) => Pair[]])[] = [
  [
    /^loopback_users$/,
    (users) => [
      ['loopback_users', 'none'],
      ...textsOf(users).map((user): Pair => [`loopback_users.${user}`, 'true']),
    ],
  ],
  [/^default_user_tags$/, (tags, key) => textsOf(tags).map((tag) => [`${key}.${tag}`, 'true'])],
  [
    /^default_permissions$/,
    (rights, key) =>
      textsOf(rights).map((each, index) => [`${key}.${['configure', 'write', 'read'][index]}`, each]),
  ],
  [
    /^(\w+\.)?(tcp|ssl)_listeners$/,
    (all, key) => listenersOf(key.replace(/(tcp|ssl)_listeners/, 'listeners.$1'), all),
  ],
  [
    /^disk_free_limit$/,
    (limit, key) => [[`${key}.${isPair(limit) ? 'relative' : 'absolute'}`, textsOf(limit).at(-1)!]],
  ],
  [
    /^vm_memory_high_watermark$/,
    (limit, key) => [[`${key}.${isPair(limit) ? limit[0] : 'relative'}`, textsOf(limit).at(-1)!]],
  ],
];

export function parseErlangConfig(file: TextFile): Entry[] {
  const misshapen = new UsageError(
    `${file.path} must be a list of the form [{application, [{key, value}]}].`,
  );
  const [applications = [], ...rest] = parseTerms(file);
  if (typeof applications === 'string' || rest.length > 0 || !applications.every(isPair)) throw misshapen;
  return applications.flatMap(([application, settings]) => {
    if (typeof settings === 'string' || !settings.every(isPair)) throw misshapen;
    return settings.flatMap(([key, term]) => entriesOf(application, key, term, file.path));
  });
}

/** For arguments such as `+P 1048576 -rabbitmq_management load_definitions "/etc/definitions.json"`. */
export function parseErlangArguments(variable: string, text: string): Entry[] {
  return text
    .trim()
    .split(/\s+(?=[-+][a-zA-Z])/)
    .flatMap((argument) => {
      const [, flag, rest] = /^(\S*)(.*)$/s.exec(argument)!;
      if (!flag.startsWith('-rabbit'))
        return { key: `erlang.${flag}`, value: rest, source: `${flag} (${variable})` };
      const terms = parseTerms({ path: `${flag} in ${variable}`, text: rest.replaceAll('\\"', '"') });
      if (terms.length % 2 === 1) throw new UsageError(`${flag} in ${variable} needs a value for each key`);
      return terms.flatMap((key, index) =>
        index % 2 === 0 ? entriesOf(flag.slice(1), String(key), terms[index + 1], variable) : [],
      );
    });
}

function entriesOf(application: string, name: string, term: Term, place: string): Entry[] {
  if (!application.startsWith('rabbit'))
    return [{ key: `erlang.${application}.${name}`, value: '', source: `${application}.${name} (${place})` }];
  const prefix = application === 'rabbit' ? '' : `${application.replace(/^rabbitmq_/, '')}.`;
  const path = prefix + name.replace(/^(tcp|ssl)_config$/, '$1');
  const convert = CONVERSIONS.find(([pattern]) => pattern.test(path))?.[1] ?? flatten;
  return convert(term, path).map(([key, value]) => ({ key, value, source: `${key} (${place})` }));
}

function flatten(term: Term, key: string): Pair[] {
  if (typeof term === 'string') return [[key, term]];
  if (key.endsWith('.ip')) return [[key, addressOf(term)]];
  if (term.length === 0) return [[key, 'none']];
  return term.flatMap((item, index) =>
    isPair(item) ? flatten(item[1], `${key}.${item[0]}`) : flatten(item, `${key}.${index + 1}`),
  );
}

function listenersOf(key: string, listeners: Term): Pair[] {
  if (typeof listeners === 'string' || listeners.length === 0) return flatten(listeners, key);
  return listeners.map((each, index) => [
    `${key}.${index + 1}`,
    typeof each === 'string' ? each : each.map(addressOf).join(':'),
  ]);
}

/** An address is text, or a tuple of four or eight numbers such as `{127,0,0,1}`. */
function addressOf(term: Term): string {
  const parts = textsOf(term);
  return parts.length === 8 ? parts.map((part) => Number(part).toString(16)).join(':') : parts.join('.');
}

export const textsOf = (term: Term): string[] => (typeof term === 'string' ? [term] : term.flatMap(textsOf));
