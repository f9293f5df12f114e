import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Rig } from './rig.ts';

test('a dead letter that was refused is tried again, even while others keep being refused', async () => {
  const rig = await new Rig().start();
  const tried = [];
  const refuse = (message) => {
    tried.push(String(message.body));
    return false;
  };
  const subscription = rig.subscribe({ timeToLive: () => 0, allExpire: true }, refuse);
  for (let i = 0; i < 10; i++) {
    rig.publish({ body: String(i) });
    await rig.clock.pass(500);
  }
  subscription.close();
  await rig.stop();
  assert.equal(tried.filter((body) => body === '0').length, 5);
});
