// What the clients of each protocol look like in the console.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MemoryObjects } from '../support/memory-objects.ts';
import { DURABLE, RawMqtt } from '../support/raw-mqtt.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { RawStomp } from '../support/raw-stomp.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { openConsole } from './browser.ts';

test("AMQP's and Pulsar's connections are listed and closed, and a topic shows its shares", async (t) => {
  const { api, server, enter, visit, card, row, see, press, confirm } = await openConsole(t);
  const pulsar = await RawPulsar.open(t, server.pulsarUrl);
  await pulsar.consumer('t', { type: 'Key_Shared', name: 'worker' });
  await (await pulsar.producer('t')).send(entryOf('hello', { key: 'k' }));
  await enter('queues/%2F/t');
  await see('100%', row('worker', card('Keys in sub')));
  await visit('connections');
  await row('AMQP 0-9-1').waitFor();
  await row('Pulsar').getByRole('link').click();
  await see('worker', card('Consumers'));
  await press('Close');
  await confirm('Close it');
  await see('This connection has closed');
  assert.deepEqual(await api.get('/connections?columns=protocol'), [{ protocol: 'AMQP 0-9-1' }]);
});

test("the archive, MQTT's and STOMP's clients, sessions and transactions are shown, and the last two are ended", async (t) => {
  const settings = { mqttPort: 0, stompPort: 0, dataDir: temporaryDirectory(), inMemory: false };
  const { api, server, enter, visit, card, row, see, press, follow, confirm, dialog } = await openConsole(
    t,
    settings,
    {
      objectStore: new MemoryObjects(),
    },
  );
  await enter('');
  await row('keyway', card('Archive')).waitFor();

  const device = await RawMqtt.open(t, server.mqttUrl, 'device (1)', DURABLE);
  await device.subscribe('doors/+');
  await device.publish('doors/front', 'open');
  await RawStomp.open(t, server.stompUrl);
  await visit('connections');
  await row('STOMP').getByRole('link').click();
  await see('STOMP', card('Connection'));
  await visit('sessions');
  await follow('connected', row('doors/+'));
  await see('MQTT', card('Connection'));
  await visit('sessions');
  await press('Delete', row('device (1)'));
  await see('It destroys 1 message and 1 subscription', dialog);
  await confirm('Delete');
  assert.deepEqual(await api.get('/mqtt/sessions'), []);

  const pulsar = await RawPulsar.open(t, server.pulsarUrl);
  await (await pulsar.transaction(600_000)).send(await pulsar.producer('payments'), entryOf('a'));
  await visit('transactions');
  await follow('payments');
  await press('Delete');
  await see('1 message that a transaction has yet to commit', dialog);
  await press('Cancel', dialog);
  await visit('transactions');
  await press('Abort', row('1 in payments'));
  await see('It destroys the 1 message', dialog);
  await confirm('Abort');
  await see('There are none');
});
