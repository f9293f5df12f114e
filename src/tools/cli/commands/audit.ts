import type { AuditJson } from '../../../http/answers.ts';
import { UsageError } from '../../../support/errors.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { wholeNumber } from '../client/input.ts';

const COLUMNS = ['time', 'user', 'address', 'action', 'subject', 'outcome', 'detail'] as const;
const DEFAULT_LIMIT = 100;
const MS_PER_UNIT = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

type Options = Partial<
  Record<'since' | 'until' | 'by' | 'action' | 'outcome' | 'category' | 'limit', string>
>;

export const AUDIT_COMMAND: ClientCommand = {
  usage: 'audit',
  summary: 'who did what, from where, and with what outcome',
  options: {
    '--since <time>': 'an age such as 30m, 12h or 7D, or a time such as 2030-01-31T12:00:00Z',
    '--until <time>': 'the same',
    '--by <user>': "only this user's entries",
    '--action <action>': 'such as queue.purge, or its first words, such as queue',
    '--outcome <outcome>': 'ok, started, refused or failed',
    '--category <category>': 'administration, changes, temporary, logins, refused-logins or refusals',
    '--limit <count>': 'how many of the newest entries, up to 10000 (default: 100 of each category)',
  },
  help: 'It covers every node and, unless -p names one, every virtual host. The oldest entry comes first.',
  async run({ api, out, options }: Context<Options>) {
    const { since, until, by, action, outcome, category, vhost, limit } = options;
    const count = limit === undefined ? DEFAULT_LIMIT : wholeNumber(limit, '--limit', 1);
    // The newest entries of a busy broker are all logins.
    const per = limit === undefined ? 'category' : undefined;
    const times = { since: since && timeOf(since, '--since'), until: until && timeOf(until, '--until') };
    const words = { action, outcome, category };
    const filter = [
      ...Object.entries({ ...times, user: by, vhost, limit: String(count), per }),
      ...Object.entries(words).map(([name, word]) => [name, word?.trim().toLowerCase()]),
    ].filter((entry): entry is [string, string] => entry[1] !== undefined);
    const { entries, categories, missing } = await api.get<AuditJson>(
      `/keyway/audit?${String(new URLSearchParams(filter))}`,
    );
    if (out.style.isJson) out.json(entries);
    else await out.table(COLUMNS, entries);
    for (const cause of missing) out.warn(`Incomplete: ${cause}.`);
    for (const { name, lost } of categories)
      if (lost > 0) out.warn(`Entries of the category ${name} lost to a full or damaged disk: ${lost}.`);
    if (!process.stdout.isTTY) return;
    if (entries.length >= count) out.say('There may be older entries: use --limit or --until.');
    for (const { name, evicted } of categories)
      if (evicted > 0)
        out.say(`Entries of the category ${name} evicted to stay within the limit: ${evicted}.`);
  },
};

/** A time without a zone is this machine's. */
function timeOf(given: string, option: string): string {
  const text = given.trim();
  const [, count, unit] = /^(\d{1,5})([smhdD])$/.exec(text) ?? [];
  const ageMs = unit && Number(count) * MS_PER_UNIT[unit.toLowerCase() as keyof typeof MS_PER_UNIT];
  const written = /^\d{4}-\d\d-\d\d$/.test(text) ? `${text}T00:00` : text;
  const time =
    typeof ageMs === 'number' ? Date.now() - ageMs : /^\d{4}-/.test(text) ? Date.parse(written) : NaN;
  if (Number.isNaN(time))
    throw new UsageError(`${option} must be an age such as 12h, or a time such as 2030-01-31T12:00:00Z`);
  return new Date(time).toISOString();
}
