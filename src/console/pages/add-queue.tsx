import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { create, path } from '../api/client.ts';
import { Action } from '../parts/action.tsx';
import { type ArgumentField, ArgumentFields, argumentsIn } from '../parts/argument-fields.tsx';
import { InputField, Select, type Values, VhostChoice } from '../parts/form.tsx';
import { go } from '../route.ts';

const [QUEUES, QUORUM, STREAM] = [['quorum', 'classic'], ['quorum'], ['stream']];

// prettier-ignore
export const QUEUE_FIELDS: readonly ArgumentField[] = [
  { name: 'x-dispatch', label: 'Dispatch', kind: ['shared', 'fair', 'key-shared', 'failover', 'exclusive'], types: QUEUES },
  { name: 'x-single-active-consumer', label: 'Single active consumer', kind: 'flag', types: QUEUES },
  { name: 'x-max-length', label: 'Most messages', kind: 'count', types: QUEUES },
  { name: 'x-max-length-bytes', label: 'Most bytes', kind: 'count' },
  { name: 'x-overflow', label: 'When full', kind: ['drop-head', 'reject-publish', 'reject-publish-dlx'], types: QUEUES },
  { name: 'x-message-ttl', label: 'Messages expire after, in ms', kind: 'count', types: QUEUES },
  { name: 'x-dead-letter-exchange', label: 'Dead-letter exchange', kind: 'text', types: QUEUES },
  { name: 'x-dead-letter-routing-key', label: 'Dead-letter routing key', kind: 'text', types: QUEUES },
  { name: 'x-dead-letter-strategy', label: 'Dead-letter strategy', kind: ['at-most-once', 'at-least-once'], types: QUORUM },
  { name: 'x-delivery-limit', label: 'Delivery limit', kind: 'count', types: QUORUM },
  { name: 'x-max-priority', label: 'Highest priority', kind: 'count', types: ['classic'] },
  { name: 'x-expires', label: 'Delete when unused for, in ms', kind: 'count', types: QUEUES },
  { name: 'x-max-age', label: 'Greatest age', kind: 'age', types: STREAM },
  { name: 'x-compact', label: 'Compact by key', kind: 'flag', types: STREAM },
  { name: 'x-local-max-age', label: 'Archive after', kind: 'age', types: STREAM },
  { name: 'x-local-max-bytes', label: 'Archive beyond, in bytes', kind: 'count', types: STREAM },
  { name: 'x-key-header', label: 'Header that has the key', kind: 'text' },
];

export function AddQueue(): VNode {
  const add = async (values: Values): Promise<string> => {
    const { vhost, name, type } = values;
    const all = { 'x-queue-type': type, ...argumentsIn(values, QUEUE_FIELDS) };
    await create('a queue', path`queues/${vhost}/${name}`, { durable: true, arguments: all });
    go({ section: 'queues', vhost, name });
    return `Declared the queue '${name}'.`;
  };
  return (
    <Action label="Add queue" title="Add a durable queue" run={add}>
      <Fields />
    </Action>
  );
}

function Fields(): VNode {
  const [type, setType] = useState('quorum');
  return (
    <>
      <InputField label="Name" name="name" required />
      <VhostChoice />
      <Select label="Type" name="type" among={['quorum', 'classic', 'stream']} onChange={setType} />
      <ArgumentFields of={QUEUE_FIELDS} type={type} />
    </>
  );
}
