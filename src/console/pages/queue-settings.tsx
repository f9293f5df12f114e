// A queue's policy and arguments, and the actions that change them for that queue alone.
import type { VNode } from 'preact';
import type { QueueJson } from '../../http/answers.ts';
import { useRole } from '../api/account.ts';
import { Action } from '../parts/action.tsx';
import { AGE_INPUT } from '../parts/argument-fields.tsx';
import { ArgumentsCard } from '../parts/arguments.tsx';
import { InputField } from '../parts/form.tsx';
import { Badge, Card, Empty } from '../parts/layout.tsx';
import { Name, Pairs } from '../parts/names.tsx';
import { hrefOf } from '../route.ts';
import { isStoredQueue, ownPolicy, OwnPolicyNote } from './own-policy.tsx';
import { settingPolicy } from './policies.tsx';

/** Switches only between shared and fair dispatch. The other modes promise an order that consumers rely on. */
export function DispatchSwitch({ queue, dispatch }: { queue: QueueJson; dispatch?: string }): VNode | null {
  if (!useRole('policymaker') || (dispatch !== 'shared' && dispatch !== 'fair')) return null;
  if ('x-dispatch' in queue.arguments)
    return <span class="note">Its x-dispatch argument fixes the dispatch.</span>;
  const other = dispatch === 'fair' ? 'shared' : 'fair';
  return (
    <Action
      label={`Switch to ${other} dispatch`}
      title={`Switch '${queue.name}' to ${other} dispatch?`}
      verb="Switch"
      look="small"
      {...settingPolicy(() => ownPolicy(queue, { dispatch: other }))}
    >
      <p>
        {other === 'fair'
          ? 'Keys will take turns, so that a spike of one delays no other. Messages keep their order within each key, but not across keys.'
          : 'Messages will go out in the order of their arrival, whatever their keys.'}
      </p>
      <OwnPolicyNote of={queue} />
    </Action>
  );
}

export function QueueSettings(queue: QueueJson): VNode {
  const { vhost, policy, operator_policy: operatorPolicy, effective_policy_definition: definition } = queue;
  const names = [policy, operatorPolicy].filter((name) => typeof name === 'string');
  const links = names.map((name, index) => [
    index > 0 && ' and ',
    <a href={hrefOf({ section: 'policies', vhost, options: { q: name } })}>
      <Name of={name} />
    </a>,
  ]);
  return (
    <div class="columns">
      <Card
        title="Policy in force"
        note={names.length > 0 && ['From ', links]}
        actions={
          useRole('policymaker') &&
          queue.type === 'stream' &&
          isStoredQueue(queue) && <Retention {...queue} />
        }
      >
        {names.length > 0 ? <Pairs of={definition} /> : <Empty>No policy matches it.</Empty>}
      </Card>
      <ArgumentsCard of={queue.arguments} />
      <Placement {...queue} />
    </div>
  );
}

function Placement({ node, replicas, replicas_online: online = [] }: QueueJson): VNode {
  return (
    <Card title="Placement">
      <p>
        It runs on <Name of={node} />
        {replicas
          ? '. Its messages are on these NATS servers:'
          : ', which has the only copy of its messages.'}
      </p>
      {replicas?.map((server) => (
        <p>
          <Name of={server} />{' '}
          {online.includes(server) ? (
            <Badge tone="good">current</Badge>
          ) : (
            <Badge tone="bad">offline or behind</Badge>
          )}
        </p>
      ))}
    </Card>
  );
}

function Retention(stream: QueueJson): VNode {
  const declared = stream.arguments['x-max-age'];
  return (
    <Action
      label="Limit its age"
      title={`Limit how long '${stream.name}' keeps messages?`}
      verb="Set the limit"
      look="small"
      destroys
      {...settingPolicy(({ age }) => ownPolicy(stream, { 'max-age': age }))}
    >
      <p>
        This destroys every message in <Name of={stream.name} /> that is older, now and from now on, whether
        or not it has been read.
      </p>
      <p>
        On a Pulsar topic this replaces the retention: a message stays until it is this old, acked or not.
      </p>
      <InputField
        label="Greatest age"
        name="age"
        defaultValue={stream.max_age}
        hint={AGE_INPUT.title}
        {...AGE_INPUT}
        required
      />
      {typeof declared === 'string' && (
        <p class="note">Its x-max-age argument is {declared}, so a greater age has no effect.</p>
      )}
      <OwnPolicyNote of={stream} />
    </Action>
  );
}
