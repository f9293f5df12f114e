// An event as the audit trail keeps it.
import { ACTIONS, type Fields } from '../broker/events/actions.ts';
import type { BrokerEvent, Outcome } from '../broker/events/events.ts';

/** Each category has its own share of the trail's limit, so that a flood pushes out only entries of its own category. */
export const SHARES = {
  administration: 1 / 4,
  changes: 1 / 4,
  temporary: 1 / 8,
  logins: 1 / 8,
  'refused-logins': 1 / 8,
  refusals: 1 / 8,
};
export type Category = keyof typeof SHARES;
export const CATEGORIES = Object.keys(SHARES) as Category[];

export interface AuditEntry {
  readonly time: string;
  readonly user: string;
  readonly address: string;
  readonly action: string;
  readonly subject: string;
  readonly outcome: Outcome;
  readonly detail: string;
  readonly vhost: string;
  readonly door: string;
  readonly login: string;
  readonly node: string;
  readonly category: Category;
  /** The random id of one run of a node, a dash, and a number that counts the run's entries. */
  readonly id: string;
}

export type NewEntry = Omit<AuditEntry, 'id'>;

const LONGEST_NAME = 255;
const LONGEST_TEXT = 1000;
/** From a URI's `://` to the end of the word. */
const URI = /:\/\/\S*/g;
const SECRET_PARAMETER = /([?&][\w-]{0,32}(?:password|secret|token)=)[^&]*/gi;

export function byCategory<Value>(valueOf: (category: Category) => Value): Record<Category, Value> {
  return Object.fromEntries(CATEGORIES.map((each) => [each, valueOf(each)])) as Record<Category, Value>;
}

/** A change is not answered before its entry is durable. The other entries are written in batches. */
export function isChange(category: Category): boolean {
  return category === 'administration' || category === 'changes';
}

/** One order for the entries of all nodes: by time, then by run and number. An entry with no id yet is the last of its time. */
export function compareEntries(a: Pick<AuditEntry, 'time' | 'id'>, b: typeof a): number {
  if (a.time !== b.time) return a.time < b.time ? -1 : 1;
  if (a.id === '' || b.id === '') return b.id.length - a.id.length;
  const [[runA, numberA], [runB, numberB]] = [a.id.split('-'), b.id.split('-')];
  return runA === runB ? Number(numberA) - Number(numberB) : runA < runB ? -1 : 1;
}

/** Whether `words` are the action, or its first words. */
export function isKindOf(action: string, words: string): boolean {
  return `${action}.`.startsWith(`${words}.`);
}

export function entryOf(event: BrokerEvent, time: number, node: string): NewEntry {
  const { action, actor, outcome, fields, reason } = event;
  const vhost = textOf(fields.vhost);
  const subject = ACTIONS[action].subject.replaceAll(/\{(\w+)}/g, (_, name: string) => textOf(fields[name]));
  const facts = Object.entries(factsOf(event)).map(([name, value]) => `${name}=${toSafeJson(value)}`);
  return {
    time: new Date(time).toISOString(),
    user: textOf(actor.user),
    address: actor.address,
    action,
    subject: vhost === '' ? subject : `${subject} in vhost '${vhost}'`,
    outcome,
    detail: cut(reason === undefined ? facts.join(' ') : withoutCredentials(reason), LONGEST_TEXT),
    vhost,
    door: actor.door,
    login: actor.login ?? '',
    node,
    category: categoryOf(event),
  };
}

/** The fields that the action may show. What a refused or failed request sent has not been checked, so it is left out. */
export function factsOf({ action, fields, outcome }: BrokerEvent): Fields {
  if (outcome === 'refused' || outcome === 'failed') return {};
  const names = ACTIONS[action].facts.filter((name) => fields[name] !== undefined);
  return Object.fromEntries(names.map((name) => [name, fields[name]]));
}

function categoryOf({ action, actor, outcome, isTemporary }: BrokerEvent): Category {
  if (action === 'login') return outcome === 'ok' ? 'logins' : 'refused-logins';
  if (outcome === 'refused' || outcome === 'failed') return 'refusals';
  // An administrator's temporary queues can neither be pushed out by clients' nor push out the administration.
  if (actor.isAdministering) return isTemporary ? 'changes' : 'administration';
  return isTemporary ? 'temporary' : 'changes';
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? cut(withoutCredentials(value), LONGEST_NAME) : '';
}

/** Names and arguments are the users' own text, which may quote a URI. */
function withoutCredentials(text: string): string {
  const clean = (uri: string): string =>
    `://${uri.slice(Math.max('://'.length, uri.lastIndexOf('@') + 1))}`.replaceAll(SECRET_PARAMETER, '$1');
  return text.replaceAll(URI, clean);
}

/** JSON in which no string has a URI's credentials. */
export function toSafeJson(value: unknown): string {
  return JSON.stringify(value, (_name, each: unknown) =>
    typeof each === 'string' ? withoutCredentials(each) : each,
  );
}

function cut(text: string, longest: number): string {
  return text.length <= longest ? text : `${text.slice(0, longest)}…`;
}
