// The compiled command as a child process, with a real broker to talk to.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { startBroker } from '../../src/index.ts';
import { connect, openChannel } from '../support/amqp.ts';
import { keyway } from '../support/serve.ts';

/** Runs commands against `url`. A command is a list of arguments, or a string of them with spaces between. */
export function clientOf(t, url) {
  const start = (command, { input = '', env } = {}) => {
    const parameters = Array.isArray(command) ? command : command.split(' ');
    const run = keyway(t, parameters, { env: { KEYWAY_URL: url, ...env } });
    run.child.stdin.on('error', () => {}).end(input);
    return run;
  };
  const exits = async (code, command, options) => {
    const run = start(command, options);
    assert.equal(await run.ended, code, `${command}: ${run.stdout}${run.stderr}`);
    return run;
  };
  const ok = async (command, options) => (await exits(0, command, options)).stdout;
  return {
    start,
    exits,
    ok,
    json: async (command) => JSON.parse(await ok(`${command} --json`)),
    fails: async (code, command, options) => (await exits(code, command, options)).stderr,
  };
}

export async function scene(t, settings) {
  const broker = await startBroker(settings);
  const connection = await connect(t, broker.amqpUrl);
  t.after(() => broker.close());
  return { broker, connection, channel: await openChannel(connection), cli: clientOf(t, broker.httpUrl) };
}

/** A server that answers as no healthy broker would. Gives its URL. */
export async function standIn(t, answer) {
  const server = createServer(answer).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

export const STREAM = { arguments: { 'x-queue-type': 'stream' } };
