import assert from 'node:assert/strict';
import { test } from 'node:test';
import { until } from '../../support/amqp.ts';
import { newAuthority, tlsSettings } from '../../support/authority.ts';
import { Site } from '../../support/site.ts';
import { runApplication } from '../toolchain.ts';

test("Mosquitto's tools", async (t) => {
  const tls = tlsSettings(t, newAuthority());
  const site = await Site.open(t, { mqttPort: 0, mqttsPort: 0, ...tls });
  const [port, tlsPort] = [site.server.mqttUrl, site.server.mqttsUrl].map((url) => new URL(url).port);
  const run = (tool, words) =>
    runApplication(`mosquitto_${tool}`, `-h 127.0.0.1 -p ${port} ${words}`.split(' '));

  for (const version of ['mqttv31', 'mqttv311', 'mqttv5']) {
    await t.test(`${version}: a persistent session at QoS 2, and a retained message`, async () => {
      const session = `-V ${version} -c -i ${version} -q 2 -t ${version}/#`;
      await run('sub', `${session} -E`);
      await run('pub', `-V ${version} -q 2 -t ${version}/a.b -m first --repeat 2`);
      await run('pub', `-V ${version} -q 1 -t ${version}/kept -m last -r`);
      // The tool shows a message of QoS 2 only at its PUBREL, so a message of QoS 1 may overtake it.
      const lines = (await run('sub', `${session} -C 4 -F %p,%q,%r`)).trim().split('\n');
      assert.deepEqual(lines.sort(), ['first,2,0', 'first,2,0', 'last,1,0', 'last,1,1']);
    });
  }

  await t.test('a request over TLS has its response', async () => {
    const service = run('sub', '-V mqttv5 -t calls -C 1 -F %R');
    await until(() => site.vhost.bindings.size === 4);
    const answer = run(
      'rr',
      `-p ${tlsPort} --cafile ${tls.tlsClientCa} --insecure -t calls -e answers -m ping`,
    );
    await run('pub', `-t ${(await service).trim()} -m pong`);
    assert.equal(await answer, 'pong\n');
  });
});
