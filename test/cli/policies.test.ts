import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scene } from './fixture.ts';

test('set_policy says what it displaces, what outranks it and what has no effect', async (t) => {
  const { cli, channel } = await scene(t);
  await channel.assertQueue('jobs');
  assert.match(await cli.ok('set_policy capped ^jobs {"max-length":5}'), /holds for 1 queue/);
  const fair = await cli.exits(
    0,
    '-q set_policy fair ^j {"dispatch":"fair","ha-mode":"all"} --priority 2 --apply-to queues',
  );
  assert.equal(fair.stdout, '');
  assert.match(fair.stderr, /displaces 'capped' on 1 queue.*\(jobs\).*max-length\n.*'ha-mode'.*no effect/);
  assert.match(await cli.fails(0, 'set_policy low ^j {"max-length":1} --priority -1'), /'fair' outranks it/);
  assert.match(await cli.ok('-s list_policies'), /^\/\tcapped\t\^jobs\tall\t\{"max-length":5\}\t0$/m);
  await cli.ok('clear_policy fair');
  assert.equal((await cli.json('set_operator_policy cap .* {"max-length":2}')).appliesTo, 1);
  assert.equal(await cli.ok('-s list_queues policy operator_policy'), 'capped\tcap\n');
  await cli.ok('clear_operator_policy cap');
  assert.deepEqual(await cli.json('list_operator_policies'), []);
  assert.match(await cli.fails(1, 'set_policy bad .* {"max-length":"ten"}'), /not a valid max-length/);
  assert.match(await cli.fails(2, 'set_policy bad .* {max-length:1}'), /line 1, column 2.*single quotes/);
  assert.match(await cli.fails(1, 'clear_policy fair'), /nothing at .*fair/);
});

test('parameters are set, listed by vhost and cleared', async (t) => {
  const { cli } = await scene(t);
  await cli.ok('add_vhost other');
  await cli.ok('set_parameter federation-upstream up {"uri":"amqp:///other"}');
  assert.equal(await cli.ok('-s list_parameters'), 'federation-upstream\tup\t{"uri":"amqp:///other"}\n');
  assert.deepEqual(await cli.json('list_parameters -p other'), []);
  await cli.ok('clear_parameter federation-upstream up');
  assert.deepEqual(await cli.json('list_parameters'), []);
  await cli.ok('set_global_parameter region {"name":"north"}');
  assert.match(await cli.ok('-s list_global_parameters'), /^region\t\{"name":"north"\}$/m);
  await cli.ok('clear_global_parameter region');
  assert.doesNotMatch(await cli.ok('list_global_parameters'), /region/);
});
