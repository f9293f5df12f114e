import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { bodies, connect, drain, openChannel, publish } from '../support/amqp.ts';
import { RawConnection } from '../support/raw-amqp.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { RawStomp } from '../support/raw-stomp.ts';
import { RawStream } from '../support/raw-stream.ts';
import { serve, temporaryDirectory } from '../support/serve.ts';

const HEAP_MIB = 512;
const MEMORY_BYTES = 1536 << 20;

export const GUEST = { authorization: `Basic ${btoa('guest:guest')}` };

/** A `keyway serve` that dies if it takes too much memory, and a bystander that is connected to it. */
export class CappedBroker {
  static async start(t) {
    const env = { NODE_OPTIONS: `--max-old-space-size=${HEAP_MIB}` };
    const run = await serve(
      t,
      ['--data-dir', temporaryDirectory(), '--stream-port', '0', '--mqtt-port', '0', '--stomp-port', '0'],
      { env },
    );
    execFileSync('prlimit', [`--pid=${run.pid}`, `--data=${MEMORY_BYTES}`]);
    const broker = Object.assign(new CappedBroker(), { t, run, urls: run.ready });
    broker.bystander = await broker.channel();
    return broker;
  }

  async checkUnharmed() {
    const { queue } = await this.bystander.assertQueue('', { exclusive: true });
    await publish(this.bystander, '', queue, ['still served']);
    assert.deepEqual(bodies(await drain(this.bystander, queue)), ['still served']);
    assert.doesNotMatch(this.run.stdout, /"level":"error"/);
  }

  async channel() {
    return openChannel(await connect(this.t, this.urls.amqp));
  }

  /** A connection on which nothing has been sent yet. */
  rawAmqp() {
    return new RawConnection(this.t, this.urls.amqp);
  }

  pulsar(connectWith) {
    return RawPulsar.open(this.t, this.urls.pulsar, connectWith);
  }

  stomp() {
    return RawStomp.open(this.t, this.urls.stomp);
  }

  stream() {
    return RawStream.open(this.t, this.urls.stream);
  }

  /** Resolves with the answer's JSON, or rejects with its status and text. */
  async http(method, path, body, headers = GUEST) {
    const response = await fetch(this.urls.http + path, {
      method,
      headers: { 'content-type': 'application/json', ...headers },
      ...(body !== undefined && { body: typeof body === 'string' ? body : JSON.stringify(body) }),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${response.status} ${text}`);
    return text === '' ? undefined : JSON.parse(text);
  }
}

export const refusalOf = (attempt) =>
  attempt.then(
    () => assert.fail('it was not refused'),
    ({ message }) => message,
  );

/** The attempt must succeed at the limit. Returns the error's text at the limit plus one. */
export async function atEdge(limit, attempt) {
  await attempt(limit);
  return refusalOf(attempt(limit + 1));
}
