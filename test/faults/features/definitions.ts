import assert from 'node:assert/strict';
import { Register } from '../ledger.ts';
import { STREAM } from '../rig.ts';

/** Something that is put, changed and deleted at one path. `bodyOf` and `numberIn` put a number in it and read that. */
function setting(path, bodyOf, numberIn, declare = () => {}) {
  const register = new Register(undefined);
  return {
    declare,
    begin: (rig, _channel, random) => () => {
      const number = random.oneIn(4) ? undefined : random.below(1000);
      return register.set(number, () =>
        number === undefined ? rig.http('DELETE', path) : rig.http('PUT', path, bodyOf(number)),
      );
    },
    async verify(rig) {
      const found = await rig.http('GET', path);
      register.verify(found && Number(numberIn(found)));
    },
  };
}

const NO_PASSWORD = { password_hash: '', tags: [] };

export const users = () =>
  setting(
    'users/ann',
    (number) => ({ ...NO_PASSWORD, tags: [String(number)] }),
    ({ tags }) => tags[0],
  );

export const permissions = () =>
  setting(
    'permissions/%2F/bob',
    (number) => ({ configure: '', write: '', read: String(number) }),
    ({ read }) => read,
    (_channel, rig) => rig.http('PUT', 'users/bob', NO_PASSWORD),
  );

export const policies = () =>
  setting(
    'policies/%2F/cap',
    (number) => ({ pattern: '^classic$', definition: { 'max-length': 100_000 + number }, priority: number }),
    ({ priority }) => priority,
  );

/** A virtual host with a queue, a stream, an exchange, bindings and a policy is imported whole, and deleted whole. */
export function imports() {
  const isThere = new Register(false);
  const [vhost, flags] = ['imported', { durable: true, auto_delete: false }];
  const queues = [
    { name: 'queue', arguments: {} },
    { name: 'stream', ...STREAM },
  ];
  const definitions = {
    vhosts: [{ name: vhost }],
    permissions: [{ user: 'guest', vhost, configure: '.*', write: '.*', read: '.*' }],
    queues: queues.map((queue) => ({ vhost, ...flags, ...queue })),
    exchanges: [{ vhost, name: 'in', type: 'fanout', ...flags, arguments: {} }],
    bindings: queues.map(({ name }) => ({
      vhost,
      source: 'in',
      destination: name,
      destination_type: 'queue',
      routing_key: '',
      arguments: {},
    })),
    policies: [{ vhost, name: 'all', pattern: '^queue$', definition: { 'max-length': 5 } }],
  };
  return {
    declare() {},
    begin: (rig) => () =>
      isThere.set(!isThere.value, () =>
        isThere.value ? rig.http('DELETE', `vhosts/${vhost}`) : rig.http('POST', 'definitions', definitions),
      ),
    async verify(rig) {
      const exported = await rig.http('GET', 'definitions');
      isThere.verify(exported.vhosts.some(({ name }) => name === vhost));
      for (const kind of ['permissions', 'queues', 'exchanges', 'bindings', 'policies']) {
        const count = exported[kind].filter((item) => item.vhost === vhost).length;
        assert.equal(count, isThere.value ? definitions[kind].length : 0, kind);
      }
    },
  };
}
