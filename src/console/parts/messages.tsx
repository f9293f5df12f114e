import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ShownMessage, JsonObject } from '../api/types.ts';
import { bytes, count, exchangeLabel, moment, visible } from '../format.ts';
import { bodyTextOf, bytesOf } from './body.ts';
import { download } from './download.ts';
import { Badge } from './layout.tsx';
import { Key, Pairs } from './names.tsx';

const EXCERPT_CHARACTERS = 200;

export function Messages({ of }: { of: readonly ShownMessage[] }): VNode {
  return (
    <div class="messages">
      {of.map((message, index) => (
        <Row key={`${message.offset ?? index} ${message.arrivedAt}`} message={message} />
      ))}
    </div>
  );
}

function Row({ message }: { message: ShownMessage }): VNode {
  const [isOpen, setOpen] = useState(false);
  const isText = message.payload_encoding === 'string';
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        {message.offset !== undefined && <span class="note offset">{count(message.offset)}</span>}
        <time class="note">{moment(message.arrivedAt)}</time>
        <Key of={message.routing_key} />
        {message.acked && (
          <span title="Acked, purged, expired or dead-lettered: the log does not say which">
            <Badge>left the queue</Badge>
          </span>
        )}
        {message.isExpired && <Badge>expired</Badge>}
        <bdi class="excerpt">
          {isText ? visible(message.payload.slice(0, EXCERPT_CHARACTERS), '\n\t') : '(binary)'}
        </bdi>
        <span class="note">{bytes(message.payload_bytes)}</span>
      </summary>
      {isOpen && <Details message={message} />}
    </details>
  );
}

function Details({ message }: { message: ShownMessage }): VNode {
  const { headers = {}, ...properties }: JsonObject & { headers?: JsonObject } = message.properties;
  const { kind, text, isCut } = bodyTextOf(message);
  return (
    <div class="message">
      <div>
        <h3>Properties</h3>
        <Pairs
          of={{ exchange: exchangeLabel(message.exchange), routing_key: message.routing_key, ...properties }}
        />
        {Object.keys(headers).length > 0 && [<h3>Headers</h3>, <Pairs of={headers} />]}
      </div>
      <div>
        <h3>
          Body, as {kind}
          {isCut && ', cut short'}
          <button class="small" onClick={() => download('message.bin', bytesOf(message))}>
            Download
          </button>
        </h3>
        <pre class={kind} tabIndex={0}>
          {text}
        </pre>
      </div>
    </div>
  );
}
