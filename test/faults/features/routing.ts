import assert from 'node:assert/strict';
import { Ledger, purge, Register } from '../ledger.ts';
import { payloads } from '../rig.ts';

/** A message is held or has been replayed, and never both. */
export function heldMessages() {
  const ledger = new Ledger();
  const replay = async (rig, channel) => {
    await channel.bindQueue('found', 'lost', 'key');
    await rig.http('POST', 'keyway/held/%2F/replay?exchange=lost');
    await channel.unbindQueue('found', 'lost', 'key');
  };
  return {
    async declare(channel) {
      await channel.assertExchange('lost', 'direct');
      await channel.assertQueue('found');
    },
    begin: (rig, channel, random) => async () => {
      await ledger.publish(channel, 'lost', 'key', 1 + random.below(4));
      if (random.oneIn(2)) await replay(rig, channel);
    },
    async verify(rig, channel) {
      const found = await rig.browse('found');
      ledger.verify(payloads([...found, ...(await rig.held('exchange=lost'))]));
      if (ledger.size < 20) return channel.unbindQueue('found', 'lost', 'key');
      await replay(rig, channel);
      await purge(ledger, channel, 'found');
    },
  };
}

/** The bindings are all old or all new, and each message is in the queue or held for it, once. */
export function rebinding() {
  const ledger = new Ledger();
  const [WIDE, NARROW] = ['#', 'a.*,c.*'];
  const bindings = new Register(WIDE);
  const undo = (rig) =>
    bindings.set(WIDE, () => rig.http('POST', 'keyway/queues/%2F/narrow/rebind/undo', { exchange: 'news' }));
  const rebind = (rig) =>
    bindings.set(NARROW, async () => {
      const { refusals } = await rig.http('POST', 'keyway/queues/%2F/narrow/rebind', {
        exchange: 'news',
        patterns: NARROW.split(','),
        force: true,
        sweep: true,
      });
      // A full disk has no room for the sweep.
      assert.deepEqual(refusals, []);
    });
  return {
    async declare(channel) {
      await channel.assertExchange('news', 'topic');
      await channel.assertQueue('narrow');
      await channel.assertQueue('wide', { maxLength: 1 });
      await channel.bindQueue('narrow', 'news', '#');
      await channel.bindQueue('wide', 'news', 'b.*');
    },
    begin: (rig, channel, random) => async () => {
      for (const key of ['a.1', 'b.1', 'd.1']) await ledger.publish(channel, 'news', key, random.below(3));
      await (bindings.value === WIDE ? rebind(rig) : undo(rig));
    },
    async verify(rig, channel) {
      const found = await rig.http('GET', 'bindings/%2F/e/news/q/narrow');
      bindings.verify(
        found
          .map((binding) => binding.routing_key)
          .sort()
          .join(),
      );
      const all = [...(await rig.browse('narrow')), ...(await rig.held('exchange=news'))];
      ledger.verify(payloads(all), { inOrder: false });
      if (ledger.size < 20) return;
      if (bindings.value === NARROW) await undo(rig);
      await rig.http('POST', 'keyway/held/%2F/replay?exchange=news');
      ledger.verify(payloads(await rig.browse('narrow')), { inOrder: false });
      await purge(ledger, channel, 'narrow');
    },
  };
}
