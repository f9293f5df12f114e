import { buffer } from 'node:stream/consumers';
import type { MessagePageJson, PublishJson } from '../../../http/answers.ts';
import { counted } from '../../../support/counted.ts';
import { UsageError } from '../../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { wholeNumber } from '../client/input.ts';
import { bodyText, exchangeText } from './routing-text.ts';

const PAGE_SIZE = 1000;
const LONGEST_WAIT_SECONDS = 20;
const [TRANSIENT, PERSISTENT] = [1, 2];

interface PublishOptions {
  header?: string[];
  contentType?: string;
  transient?: boolean;
  mandatory?: boolean;
}

export const MESSAGE_COMMANDS: ClientCommand[] = [
  {
    usage: 'tail <queue>',
    summary: "watch a queue's messages without consuming them",
    options: {
      '--from <position>': 'first, last, next or an offset (default: next)',
      '-n, --count <messages>': 'stop after this many',
      '--no-follow': 'stop at the end, and do not wait for more',
    },
    help: 'Each line has the offset, time of arrival, exchange, routing key and body. With --json it is an object.',
    run: tail,
  },
  {
    usage: 'publish <exchange> <key> [body]',
    summary: 'send one message',
    options: {
      '-H, --header <name=value>': 'a header with a text value; may repeat',
      '--content-type <type>': 'such as application/json',
      '--transient': 'do not make it persistent',
      '--mandatory': 'fail if it reaches no queue',
    },
    help: "Without a body, standard input is sent byte for byte. The default exchange is '' or amq.default.",
    run: publish,
  },
];

async function tail(
  { api, out, vhost, options }: Context<{ from?: string; count?: string; follow?: boolean }>,
  [queue]: string[],
): Promise<void> {
  const start = options.from ?? (options.follow ? 'next' : 'first');
  if (!/^(first|last|next|\d{1,15})$/.test(start))
    throw new UsageError(`--from must be first, last, next or an offset, not '${start}'`);
  let left = options.count === undefined ? Infinity : wholeNumber(options.count, '--count', 1);
  const read = (from: string | number, wait: number): Promise<MessagePageJson> =>
    api.get(
      route`/keyway/queues/${vhost}/${queue}/messages?from=${from}&count=${Math.min(left, PAGE_SIZE)}&wait=${wait}`,
    );
  const wait = options.follow ? Math.min(LONGEST_WAIT_SECONDS, api.endpoint.timeoutSeconds / 2) : 0;
  let page = await read(start, 0);
  if (options.follow && !out.style.isQuiet)
    out.warn(`Watching '${queue}' in vhost '${vhost}'. Ctrl-C stops.`);
  for (;;) {
    for (const message of page.messages) {
      const { offset, arrivedAt, exchange, routing_key, payload, payload_encoding } = message;
      const body = bodyText(payload, payload_encoding);
      if (out.style.isJson) out.json(message);
      else out.line(offset, new Date(arrivedAt).toJSON(), exchange, routing_key, body);
    }
    left -= page.messages.length;
    if (left <= 0 || (!options.follow && page.messages.length === 0)) return;
    page = await read(page.next, wait);
    if (page.missed > 0)
      out.warn(`warning: skipped ${counted(page.missed, 'message')} that had left the queue`);
  }
}

async function publish(
  { api, out, vhost, options }: Context<PublishOptions>,
  [exchange, key, text]: string[],
): Promise<void> {
  const headers = options.header && Object.fromEntries(options.header.map(headerOf));
  if (text === undefined && process.stdin.isTTY) out.warn('Type the body, and end it with Ctrl-D.');
  const body = text === undefined ? await buffer(process.stdin) : Buffer.from(text);
  const delivery_mode = options.transient ? TRANSIENT : PERSISTENT;
  const { routed, held } = await api.post<PublishJson>(
    route`/exchanges/${vhost}/${exchangeText(exchange)}/publish`,
    {
      routing_key: key,
      properties: { delivery_mode, headers, content_type: options.contentType },
      payload: body.toString('base64'),
      payload_encoding: 'base64',
      mandatory: options.mandatory === true,
    },
  );
  const advice = `See 'keyway list_bindings' for one that matches '${key}'`;
  if (!routed && options.mandatory) throw new Error(`the message reached no queue. ${advice}`);
  if (held)
    out.warn(
      "warning: the message reached no queue, and is held. Bind a queue, and run 'keyway held replay'",
    );
  else if (!routed) out.warn(`warning: the message reached no queue, and was dropped. ${advice}`);
  out.report({ routed, held }, `Published ${counted(body.length, 'byte')}.`);
}

function headerOf(text: string): [string, string] {
  const at = text.indexOf('=');
  if (at > 0) return [text.slice(0, at), text.slice(at + 1)];
  throw new UsageError(`--header must be NAME=VALUE, not '${text}'`);
}
