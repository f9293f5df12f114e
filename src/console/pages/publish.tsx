import type { VNode } from 'preact';
import type { PublishJson } from '../../http/answers.ts';
import { path, send } from '../api/client.ts';
import { exchangeLabel } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { TextArea, Checkbox, InputField, tableIn, type Values } from '../parts/form.tsx';

const BASE64 = /^(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{3}=|[A-Za-z\d+/]{2}==)?$/;

type Destination = { vhost: string; exchange: string; queue?: string };

/** With `queue`, the message goes to that queue alone, through the default exchange. */
export function PublishAction({ vhost, exchange, queue }: Destination): VNode {
  const publish = async ({
    key,
    body,
    headers,
    type,
    persistent,
    base64,
    mandatory,
  }: Values): Promise<string> => {
    if (base64 && !BASE64.test(body.replaceAll(/[\r\n]/g, '').trim()))
      throw new Error(
        'Body: this is not base64, which is groups of four of A-Z, a-z, 0-9, + and /, filled up with =.',
      );
    const table = tableIn(headers, 'Headers');
    const { routed, held } = await send<PublishJson>(
      'POST',
      path`exchanges/${vhost}/${exchangeLabel(exchange)}/publish`,
      {
        routing_key: queue ?? key,
        mandatory: Boolean(mandatory),
        payload: body,
        payload_encoding: base64 ? 'base64' : 'string',
        properties: {
          delivery_mode: persistent ? 2 : 1,
          content_type: type || undefined,
          headers: Object.keys(table).length > 0 ? table : undefined,
        },
      },
    );
    if (routed) return 'Published one message.';
    if (mandatory)
      throw new Error('It reached no queue, so as a mandatory message it was returned and not kept.');
    return `Published one message, which reached no queue. ${held ? 'It is under Held messages.' : 'It was dropped.'}`;
  };
  return (
    <Action label="Publish" title={`Publish to ${queue ?? exchangeLabel(exchange)}`} run={publish}>
      {queue === undefined && <InputField label="Routing key" name="key" />}
      <TextArea label="Body" name="body" rows={5} />
      <InputField label="Content type" name="type" placeholder="application/json" />
      <TextArea label="Headers" name="headers" rows={2} hint='JSON, such as {"customer": "c-17"}' />
      <Checkbox label="Persistent" name="persistent" defaultChecked />
      <Checkbox label="Mandatory: return it if it reaches no queue" name="mandatory" defaultChecked />
      <Checkbox label="The body is written in base64" name="base64" />
    </Action>
  );
}
