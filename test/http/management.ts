// A broker, and its HTTP API as a client sees it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { hashPublicPassword } from '../../src/broker/access/passwords.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { connect, openChannel } from '../support/amqp.ts';

export const EVERYTHING = { configure: '.*', write: '.*', read: '.*' };
export const STREAM = { durable: true, arguments: { 'x-queue-type': 'stream' } };
export const QUORUM = { durable: true, arguments: { 'x-queue-type': 'quorum' } };

export const names = (items) => items.map(({ name }) => name);

export function assertHas(actual, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, actual[key]])), expected);
}

/** It is built on node:http, since `fetch` tidies paths and will not send every header. */
export function clientOf({ url, ca }, auth, usualHeaders = {}) {
  async function send(method, path, body, headers = {}) {
    const outgoing = (ca ? https : http).request(url, {
      ca,
      method,
      path: `/api${path}`,
      auth,
      headers: {
        ...(body !== undefined && { 'content-type': 'application/json' }),
        ...usualHeaders,
        ...headers,
      },
    });
    const [incoming] = await once(
      outgoing.end(typeof body === 'object' ? JSON.stringify(body) : body),
      'response',
    );
    const answer = await text(incoming);
    return {
      status: incoming.statusCode,
      headers: incoming.headers,
      body: answer === '' ? undefined : JSON.parse(answer),
    };
  }
  /** Checks the status, and gives the body. */
  const expecting =
    (method, usual) =>
    async (path, body, status = usual) => {
      const answer = await send(method, path, body);
      assert.equal(
        answer.status,
        status,
        `${method} ${path}: ${answer.status} ${JSON.stringify(answer.body)}`,
      );
      return answer.body;
    };
  const api = {
    send,
    get: (path, status) => expecting('GET', 200)(path, undefined, status),
    put: expecting('PUT', 201),
    post: expecting('POST', 200),
    delete: (path, status) => expecting('DELETE', 204)(path, undefined, status),
    publish: (exchange, routing_key, payload, more, status) =>
      api.post(
        `/exchanges/%2F/${exchange}/publish`,
        { properties: {}, routing_key, payload, payload_encoding: 'string', ...more },
        status,
      ),
    take: (queue, ackmode, more, status) =>
      api.post(`/queues/%2F/${queue}/get`, { count: 100, ackmode, encoding: 'auto', ...more }, status),
  };
  return api;
}

export async function openApi(t, settings = {}, parts = {}) {
  const server = await Server.start({ ...embeddedDefaults(), ...settings }, parts);
  t.after(() => server.close().catch(() => {}));
  const door = { url: server.httpUrl, ca: settings.tlsCert && readFileSync(settings.tlsCert) };
  return {
    server,
    api: clientOf(door, 'guest:guest'),
    client: (auth, headers) => clientOf(door, auth, headers),

    /** Adds a user whose password is its name, with a hash that is quick to check. */
    addUser: (name, tags, permissions = { '/': EVERYTHING }) => {
      server.broker.users.set({ name, tags, password: hashPublicPassword(name), limits: {} });
      for (const [vhost, each] of Object.entries(permissions))
        server.broker.vhosts.get(vhost).permissions.set(name, each);
      return clientOf(door, `${name}:${name}`);
    },

    channel: async (user = 'guest', options = {}) =>
      openChannel(await connect(t, server.amqpUrl.replaceAll('guest', user), options)),
  };
}
