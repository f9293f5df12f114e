// Adding, restarting and deleting shovels and upstreams.
import type { VNode } from 'preact';
import { useRole } from '../api/account.ts';
import { create, path, sendDelete } from '../api/client.ts';
import type { VhostAndName } from '../api/types.ts';
import { Action } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import { InputField, tableIn, TextArea, type Values, VhostChoice } from '../parts/form.tsx';

const NOUNS = { shovel: 'shovel', 'federation-upstream': 'upstream' };
const URI = 'amqp://user:password@host/vhost';

/** To the broker, as to RabbitMQ, a shovel's `amqp://` means the virtual host `/`, wherever the shovel is. */
function inVhost(uri: string, vhost: string): string {
  return (uri.trim() || 'amqp://').replace(
    /^(amqps?:\/\/(?:[^/?#]*@)?)\/?(?=\?|$)/i,
    (_, start: string) => `${start}/${encodeURIComponent(vhost)}`,
  );
}

export function AddShovel(): VNode {
  const add = async ({ vhost, name, more, from, to, ...queues }: Values): Promise<string> => {
    const uris = { 'src-uri': inVhost(from, vhost), 'dest-uri': inVhost(to, vhost) };
    await create('a shovel', path`parameters/shovel/${vhost}/${name}`, {
      value: { ...tableIn(more, 'Other settings'), ...uris, ...queues },
    });
    return `Added the shovel '${name}'.`;
  };
  const hint = 'Leave it empty for the virtual host that is chosen above.';
  return (
    <Action label="Add shovel" title="Add a shovel between two queues" look="small" run={add}>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <InputField label="Source URI" name="from" placeholder={URI} hint={hint} />
      <InputField label="Source queue" name="src-queue" hint="The shovel takes its messages away." required />
      <InputField label="Destination URI" name="to" placeholder={URI} hint={hint} />
      <InputField label="Destination queue" name="dest-queue" required />
      <TextArea
        label="Other settings"
        name="more"
        rows={2}
        hint='JSON, such as {"src-delete-after": "queue-length"}'
      />
    </Action>
  );
}

export function AddUpstream(): VNode {
  const add = async ({ vhost, name, uri, more }: Values): Promise<string> => {
    await create('an upstream', path`parameters/federation-upstream/${vhost}/${name}`, {
      value: { ...tableIn(more, 'Other settings'), uri: uri.trim() },
    });
    return `Added the upstream '${name}'. To use it, add a policy with ${JSON.stringify({ 'federation-upstream': name })}.`;
  };
  return (
    <Action label="Add upstream" title="Add an upstream" look="small" run={add}>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <InputField label="URI" name="uri" placeholder={URI} required />
      <TextArea label="Other settings" name="more" rows={2} hint='JSON, such as {"max-hops": 2}' />
    </Action>
  );
}

export function Restart({ name, target }: { name: string; target: string }): VNode | false {
  const restart = (): Promise<string> => sendDelete(target, `Restarted the link '${name}'.`);
  return (
    useRole('policymaker') && (
      <Action label="Restart" title={`Restart the link '${name}'?`} look="small" run={restart}>
        <p>It connects again at once. Messages that are on their way may arrive twice.</p>
      </Action>
    )
  );
}

export function DeleteParameter(props: VhostAndName & { component: keyof typeof NOUNS }): VNode | false {
  const { component, vhost, name } = props;
  const target = path`${component}/${vhost}/${name}`;
  return (
    useRole('policymaker') && (
      <Action
        label="Delete"
        title={`Delete the ${NOUNS[component]} '${name}' in '${vhost}'?`}
        look="small"
        destroys
        preview={() => dryRun(`parameter.clear/${target}`, 'No link uses it.')}
        run={() => sendDelete(`parameters/${target}`, `Deleted the ${NOUNS[component]} '${name}'.`)}
      >
        <p>Its settings are destroyed. What waits in a source queue stays there.</p>
      </Action>
    )
  );
}
