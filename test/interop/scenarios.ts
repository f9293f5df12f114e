import assert from 'node:assert/strict';
import { openBroker } from '../support/broker.ts';
import { runApplication } from './toolchain.ts';

/**
 * Runs an application against a fresh broker. For each of its scenarios it prints a line, `PASS name` or
 * `FAIL name reason`, which becomes a subtest. One process for them all spares a start-up for each.
 */
export async function runScenarios(t, command, args, env = {}, settings = {}) {
  const broker = await openBroker(t, { streamPort: 0, mqttPort: 0, stompPort: 0, ...settings });
  const urls = {
    AMQP_URL: broker.amqpUrl,
    PULSAR_URL: broker.pulsarUrl,
    STREAM_URL: broker.streamUrl,
    MQTT_URL: broker.mqttUrl,
    STOMP_URL: broker.stompUrl,
    HTTP_URL: broker.httpUrl,
  };
  const output = await runApplication(command, args, { ...urls, ...env });
  const results = [...output.matchAll(/^(PASS|FAIL) (\w+)(.*)$/gm)];
  assert.ok(results.length > 0, output);
  for (const [, verdict, name, reason] of results) {
    await t.test(name, () => assert.ok(verdict === 'PASS', reason));
  }
}
