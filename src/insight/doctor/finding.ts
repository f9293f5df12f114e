import type { Queue } from '../../broker/queues/queue.ts';
import { DEFAULT_VHOST } from '../../support/pulsar-names.ts';

/** The most urgent first. */
export const FINDING_KINDS = [
  'alarm',
  'suspended',
  'nats-server',
  'replicas',
  'nats-space',
  'node-down',
  'feature-level',
  'certificate',
  'archive',
  'archive-damage',
  'no-archive',
  'unreadable',
  'missed',
  'undelivered',
  'unroutable',
  'link',
  'archive-behind',
  'poison',
  'stuck-key',
  'lagging',
  'dominated-backlog',
  'contract',
  'catch-all',
  'unused-binding',
  'archive-borrowed',
  'no-retention',
] as const;

export interface Finding {
  readonly kind: (typeof FINDING_KINDS)[number];
  /** The name of the queue, exchange, shovel, upstream, node, NATS server or cluster. */
  readonly subject: string;
  readonly subjectKind: 'queue' | 'exchange' | 'link' | 'node' | 'server' | 'cluster';
  /** For a queue's finding: the exchange whose traffic the finding describes. */
  readonly exchange?: string;
  readonly detail: string;
  /** A command, ready for a POSIX shell. */
  readonly fix: string;
}

export interface HostName {
  readonly name: string;
}

export type DoctorCheck = () => Finding[] | Promise<Finding[]>;

/** Writes a `keyway` command. Operands are users' text, so they must pass for neither shell syntax nor options. */
export function command(
  { name }: HostName,
  verb: string,
  operands: readonly string[],
  options: Record<string, string | true> = {},
): string {
  const flags = Object.entries<string | true>({
    ...(name !== DEFAULT_VHOST && { vhost: name }),
    ...options,
  }).map(([flag, value]) => {
    if (value === true) return `--${flag}`;
    return value.startsWith('-') ? `--${flag}=${quote(value)}` : `--${flag} ${quote(value)}`;
  });
  const words = operands.map(quote);
  const parts = operands.some((operand) => operand.startsWith('-'))
    ? [...flags, '--', ...words]
    : [...words, ...flags];
  return ['keyway', verb, ...parts].join(' ');
}

/** The dry run of a policy for one queue: the queue's present policy, with `settings` added. */
export function policyCommand(
  vhost: HostName,
  { name, effectivePolicy, isStored }: Queue,
  settings: object,
): string {
  const { policy } = effectivePolicy;
  const pattern = `^${name.replaceAll(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
  const definition = JSON.stringify({ ...policy?.definition, ...settings });
  return command(vhost, 'set_policy', [name, pattern, definition], {
    'apply-to': 'queues',
    priority: String((policy?.priority ?? 0) + 1),
    ...(isStored && { queue: name }),
    'dry-run': true,
  });
}

export function quote(word: string): string {
  return /^[\w./:@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
