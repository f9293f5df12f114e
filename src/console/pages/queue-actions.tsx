// The actions that destroy a queue's messages.
import type { VNode } from 'preact';
import type { PurgedJson, QueueJson } from '../../http/answers.ts';
import { path, send, sendDelete } from '../api/client.ts';
import { countOf } from '../format.ts';
import { Action, type DryRunView } from '../parts/action.tsx';
import { dryRun } from '../parts/effects.tsx';
import type { Values } from '../parts/form.tsx';
import { go, queryOf } from '../route.ts';

export function Purge({ vhost, name }: QueueJson): VNode {
  const preview = (_: Values, before?: number): Promise<DryRunView> =>
    dryRun(path`queue.purge/${vhost}/${name}` + queryOf({ before }), 'No message waits in it.');
  const purge = async (_: Values, shown?: DryRunView): Promise<string> => {
    if (shown!.bound === undefined)
      return sendDelete(path`queues/${vhost}/${name}/contents`, `Purged '${name}'.`);
    const target = path`keyway/queues/${vhost}/${name}/contents` + queryOf({ before: shown!.bound });
    const { messages } = await send<PurgedJson>('DELETE', target);
    return `Purged ${countOf(messages, 'message')} from '${name}'.`;
  };
  return (
    <Action
      label="Purge"
      title={`Purge the queue '${name}' in '${vhost}'?`}
      destroys
      preview={preview}
      run={purge}
    >
      <p>Purged messages are neither held nor dead-lettered. Those that arrive after the count stay.</p>
    </Action>
  );
}

export function DeleteQueue({ vhost, name, type }: QueueJson): VNode {
  const kind = type === 'stream' ? 'stream' : 'queue';
  const remove = async (_: Values, shown?: DryRunView): Promise<string> => {
    const condition = queryOf({ 'if-empty': !shown!.destroys.has('messages') });
    await send('DELETE', path`queues/${vhost}/${name}` + condition);
    go({ section: 'queues', vhost });
    return `Deleted the ${kind} '${name}'.`;
  };
  return (
    <Action
      label="Delete"
      title={`Delete the ${kind} '${name}' in '${vhost}'?`}
      destroys
      preview={() => dryRun(path`queue.delete/${vhost}/${name}`, 'It is empty, and nothing uses it.')}
      run={remove}
    />
  );
}
