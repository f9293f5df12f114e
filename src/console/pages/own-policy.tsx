// Only one policy applies to a queue or an exchange, so a change for it alone is a new policy that copies the current one.
import type { VNode } from 'preact';
import type { ExchangeJson, PolicyJson, QueueJson } from '../../http/answers.ts';
import { get, path } from '../api/client.ts';
import { patternFor } from '../format.ts';
import { Name } from '../parts/names.tsx';

type Subject = QueueJson | ExchangeJson;

const isQueue = (subject: Subject): subject is QueueJson => 'exclusive' in subject;

export const isStoredQueue = (subject: Subject): boolean =>
  isQueue(subject) && subject.durable && !subject.exclusive;

export async function ownPolicy(subject: Subject, changes: PolicyJson['definition']): Promise<PolicyJson> {
  const { vhost, name, policy: inForce } = subject;
  const all = await get<PolicyJson[]>(path`policies/${vhost}`);
  const current = all.find((each) => each.name === inForce);
  const pattern = patternFor(name);
  const queue = isStoredQueue(subject) ? name : undefined;
  const definition = { ...current?.definition, ...changes };
  if (current?.pattern === pattern && current.queue === queue) return { ...current, definition };
  const taken = new Set(all.map((each) => each.name));
  let free = name;
  for (let number = 2; taken.has(free); number++) free = `${name}-${number}`;
  const priority = (current?.priority ?? 0) + 1;
  const scope = isQueue(subject) ? 'queues' : 'exchanges';
  return { vhost, name: free, pattern, 'apply-to': scope, priority, definition, queue };
}

export function OwnPolicyNote({ of }: { of: Subject }): VNode {
  return (
    <p class="note">
      This sets a policy for this {isQueue(of) ? 'queue' : 'exchange'} alone
      {of.policy && [', with a copy of the other settings of ', <Name of={of.policy} />]}.{' '}
      {isStoredQueue(of) && 'It is deleted with the queue. '}No client needs to change.
    </p>
  );
}
