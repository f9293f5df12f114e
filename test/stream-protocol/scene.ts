import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import rabbit from 'rabbitmq-stream-js-client';
import { uniqueName, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { Code, RawStream, simpleEntry } from '../support/raw-stream.ts';

const LONGEST_CLOSE_MS = 2000;

export const { Offset } = rabbit;

/** The official client, which ends with the test. */
export async function officialClient(t, url, options = {}) {
  const { hostname, port } = new URL(url);
  const login = { username: 'guest', password: 'guest', vhost: '/' };
  const client = await rabbit.connect({ hostname, port: Number(port), ...login, ...options });
  // After a metadata update the client closes a connection by itself, and a second close of it waits for ever.
  t.after(() =>
    Promise.race([client.close().catch(() => {}), sleep(LONGEST_CLOSE_MS, undefined, { ref: false })]),
  );
  return client;
}

/** Resolves with the list that the consumer's messages are added to. */
export async function collect(client, options) {
  const messages = [];
  const consumer = await client.declareConsumer({ offset: Offset.first(), ...options }, (message) => {
    messages.push(message);
  });
  const take = async (count) => (await until(() => messages.length >= count)) && messages.splice(0);
  return { consumer, messages, take };
}

/** A new stream, and a raw client whose publisher 0 is on that stream. */
export async function rawStream(t, url, properties) {
  const [client, stream] = [await RawStream.open(t, url), uniqueName('stream')];
  assert.equal(await client.create(stream, properties), Code.ok);
  assert.equal(await client.declare(0, stream), Code.ok);
  const publish = (...bodies) =>
    client.publish(
      0,
      bodies.map((body, id) => [id, simpleEntry(body)]),
    );
  return { client, stream, publish };
}

export async function api({ httpUrl }, method, path, body) {
  const { status, text } = await httpRequest(method, new URL(httpUrl).origin + path, {
    login: 'guest:guest',
    body,
  });
  return { status, json: text === '' ? undefined : JSON.parse(text) };
}
