import { mock } from 'node:test';
import { Hono } from 'hono';
import { startBroker } from '../../src/index.ts';

/** From a broker with every door on: each entry of its router as `METHOD PATH`, middleware included, and its OpenAPI document. */
export async function inspectRouter() {
  const mounting = mock.method(Object.getPrototypeOf(Hono.prototype), 'route');
  const broker = await startBroker({ streamPort: 0, mqttPort: 0, stompPort: 0 });
  try {
    const answer = await fetch(`${new URL(broker.httpUrl).origin}/api/keyway/openapi.json`, {
      headers: { authorization: `Basic ${btoa('guest:guest')}` },
    });
    const app = mounting.mock.calls.find((call) => call.arguments[0] === '/metrics').this;
    return {
      routes: app.routes.map(({ method, path }) => `${method} ${path}`),
      openApi: await answer.json(),
    };
  } finally {
    mounting.mock.restore();
    await broker.close();
  }
}
