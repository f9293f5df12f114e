// stomp.js in Chromium, on a page of another site than the broker's.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { after, test } from 'node:test';
import { browser } from '../../support/chromium.ts';
import { passwordOf, Site } from '../../support/site.ts';

const site = await Site.open({ after }, { stompPort: 0, inMemory: true });
const brokerURL = `${site.server.httpUrl.replace('http', 'ws')}/ws`;
const shop = createServer((_, response) => response.setHeader('content-type', 'text/html').end('<p>Shop'));
await once(shop.listen(0, '127.0.0.1'), 'listening');
after(() => shop.close().closeAllConnections());

const page = await browser.newPage();
await page.goto(`http://localhost:${shop.address().port}`);
await page.addScriptTag({
  content: readFileSync('node_modules/@stomp/stompjs/bundles/stomp.umd.js', 'utf8'),
});

/** Leaves the client in the page's `client`. Resolves with the command of the broker's answer. */
const connect = (connectHeaders) =>
  page.evaluate(
    (settings) =>
      new Promise((resolve) => {
        const answer = ({ command }) => resolve(command);
        const handlers = { onConnect: answer, onStompError: answer };
        globalThis.client = new globalThis.StompJs.Client({ ...settings, ...handlers, reconnectDelay: 0 });
        globalThis.client.activate();
      }),
    { brokerURL, connectHeaders },
  );

test('the page cannot be guest', async () => {
  assert.equal(await connect({}), 'ERROR');
  assert.equal(await connect({ login: 'guest', passcode: 'guest' }), 'ERROR');
});

test('the page sends text, bytes and a large message in a transaction, and acks them', async () => {
  assert.equal(await connect({ login: site.addUser('ann'), passcode: passwordOf('ann') }), 'CONNECTED');
  const received = await page.evaluate(async () => {
    const { client } = globalThis;
    const [destination, messages] = ['/queue/orders', []];
    const arrived = new Promise((resolve) =>
      client.subscribe(destination, (message) => messages.push(message) === 3 && resolve(), {
        ack: 'client',
      }),
    );
    const { id, commit } = client.begin();
    const headers = { transaction: id };
    client.publish({ destination, headers, body: 'héllo' });
    client.publish({ destination, headers, binaryBody: Uint8Array.of(0, 255, 0) });
    client.publish({ destination, headers, body: '€'.repeat(300_000) });
    commit();
    await arrived;
    await new Promise((resolve) => {
      client.watchForReceipt('acked', resolve);
      messages[2].ack({ receipt: 'acked' });
    });
    await client.deactivate();
    return [messages[0].body, [...messages[1].binaryBody], messages[2].body === '€'.repeat(300_000)];
  });
  assert.deepEqual(received, ['héllo', [0, 255, 0], true]);
  assert.equal(site.vhost.queues.get('orders').account.total, 0);
});
