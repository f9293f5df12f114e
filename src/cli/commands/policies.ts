import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { objectArgument, wholeNumber } from '../client/input.ts';
import { withProgress } from '../client/progress.ts';
import { listing } from './listing.ts';

interface Overlap {
  readonly policy: string;
  readonly keys: string[];
  readonly count: number;
  readonly examples: string[];
}

interface PolicyReport {
  readonly isNew: boolean;
  readonly appliesTo: number;
  readonly displaces: Overlap[];
  readonly outrankedBy: Overlap[];
  readonly warnings: string[];
}

export const POLICY_COMMANDS = [
  ...commandsFor('policy', 'policies', 'all'),
  ...commandsFor('operator policy', 'operator policies', 'queues'),
];

function commandsFor(noun: string, plural: string, defaultScope: string): ClientCommand[] {
  const collection = plural.replace(' ', '-');
  return [
    listing({
      usage: `list_${plural.replace(' ', '_')}`,
      summary: plural,
      route: (vhost) => route`/${collection}/${vhost}`,
      columns: 'vhost name pattern apply-to definition priority',
    }),
    {
      usage: `set_${noun.replace(' ', '_')} <name> <pattern> <definition>`,
      summary: `make or replace one ${noun}, and say what it displaces`,
      options: {
        '--priority <number>': 'of those that match, only the highest holds (default: 0)',
        '--apply-to <kind>': `all, queues, exchanges, classic_queues, quorum_queues or streams (default: ${defaultScope})`,
      },
      async run(
        { api, out, vhost, options }: Context<{ priority?: string; applyTo?: string }>,
        [name, pattern, definition],
      ) {
        const policy = {
          pattern,
          definition: objectArgument(definition, 'the definition'),
          priority: wholeNumber(options.priority ?? '0', '--priority', -Infinity),
          'apply-to': options.applyTo ?? defaultScope,
        };
        const report = await withProgress(out, { label: 'Applying' }, () =>
          api.put<PolicyReport>(route`/keyway/${collection}/${vhost}/${name}`, policy),
        );
        const done = `${report.isNew ? 'Set' : 'Replaced'} ${noun} '${name}' in vhost '${vhost}'`;
        out.report(report, `${done}. It holds for ${targets(report.appliesTo)}.`);
        if (!out.style.isJson) for (const warning of warningsOf(report)) out.warn(`warning: ${warning}`);
      },
    },
    {
      usage: `clear_${noun.replace(' ', '_')} <name>`,
      summary: `delete one ${noun}`,
      async run({ api, vhost }, [name]) {
        await api.delete(route`/${collection}/${vhost}/${name}`);
        return `Cleared ${noun} '${name}' in vhost '${vhost}'.`;
      },
    },
  ];
}

function warningsOf({ displaces, outrankedBy, warnings }: PolicyReport): string[] {
  const where = ({ count, examples }: Overlap): string =>
    `on ${targets(count)} (${examples.join(', ')}${count > examples.length ? ', ...' : ''})`;
  const loss = ({ keys }: Overlap): string =>
    keys.length > 0 ? `. Policies do not merge, so these keys no longer hold there: ${keys.join(', ')}` : '';
  return [
    ...displaces.map((each) => `it displaces '${each.policy}' ${where(each)}${loss(each)}`),
    ...outrankedBy.map(
      (each) => `'${each.policy}' outranks it ${where(each)}. A higher --priority would win`,
    ),
    ...warnings,
  ];
}

function targets(count: number): string {
  return count === 1 ? '1 queue or exchange' : `${count} queues or exchanges`;
}
