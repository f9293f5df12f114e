import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { startBroker } from '../../src/index.ts';
import { UsageError } from '../../src/support/errors.ts';
import { configure } from '../../src/tools/cli/configuration.ts';
import { refusal, serve, temporaryDirectory } from '../support/serve.ts';

function fileWith(contents) {
  const path = join(temporaryDirectory(), 'keyway.toml');
  writeFileSync(path, contents);
  return path;
}

test('a flag wins over a variable, a variable over the file, and the file over the default', async (t) => {
  const config = ['--config', fileWith('data-dir = "from-file"')];
  const variable = { KEYWAY_DATA_DIR: 'from-variable' };
  for (const { expected, parameters = [], env } of [
    { expected: 'from-flag', parameters: [...config, '--data-dir', 'from-flag'], env: variable },
    { expected: 'from-variable', parameters: config, env: variable },
    { expected: 'from-file', env: { KEYWAY_CONFIG: config[1], KEYWAY_DATA_DIR: '' } },
    { expected: './keyway-data' },
  ]) {
    const cwd = temporaryDirectory();
    const broker = await serve(t, parameters, { env, cwd });
    assert.equal(broker.ready.dataDir, expected);
    assert.ok(existsSync(join(cwd, expected, 'topology')));
    assert.equal(await broker.stop('SIGTERM'), 0);
  }
});

test('wrong usage exits with 2, and says what was meant', async (t) => {
  assert.match(await refusal(t, 2, ['--data-dri', 'x']), /did you mean --data-dir/i);
  assert.match(await refusal(t, 2, ['--config', fileWith('amqp-prot = 1')]), /did you mean 'amqp-port'/);
  assert.match(
    await refusal(t, 2, [], { env: { KEYWAY_AMQP_PORT: '70000' } }),
    /KEYWAY_AMQP_PORT must be a port/,
  );
});

test('a data directory that is a file is refused', async (t) => {
  assert.match(await refusal(t, 1, ['--data-dir', fileWith('')]), /cannot use .* as the data directory/);
});

test('the file may have a byte order mark, CRLF, and keys and values in any case', () => {
  const config = fileWith('\uFEFF# é\r\nAMQP_PORT = 1\r\nLog-Level = "WARN"\r\nmemoryLimit = "2gib"\r\n');
  const { amqpPort, logLevel, memoryLimit } = configure({ config }, {});
  assert.deepEqual([amqpPort, logLevel, memoryLimit], [1, 'warn', 2 ** 31]);
});

test('sizes take decimal and binary units', () => {
  const sizes = {
    0: 0,
    1024: 1024,
    '7b': 7,
    '1kB': 1000,
    '1KiB': 1024,
    ' 1.5 MB ': 1_500_000,
    '1TiB': 2 ** 40,
  };
  for (const [text, bytes] of Object.entries(sizes)) {
    assert.equal(configure({ diskFreeLimit: text }, {}).diskFreeLimit, bytes, text);
  }
});

test('a bad value or file is a usage error that names its source', () => {
  for (const [flags, expected] of [
    [{ amqpPort: '-1' }, /--amqp-port must be/],
    [{ amqpPort: '' }, /--amqp-port must be/],
    [{ memoryLimit: '1.5' }, /--memory-limit must be a size/],
    [{ maxMessageSize: '1GiB' }, /--max-message-size must be .* up to/],
    [{ logLevel: 'loud' }, /--log-level must be one of/],
    [{ config: fileWith('host = 1') }, /host in .*keyway\.toml must be some text/],
    [{ config: fileWith('amqp-port = 1\namqp_port = 2') }, /sets amqp-port twice/],
    [{ config: fileWith('amqp-port =') }, /cannot read .*keyway\.toml as TOML/],
    [{ config: fileWith(Buffer.from('\uFEFFhost = "a"', 'utf16le')) }, /in UTF-8/],
    [{ config: join(temporaryDirectory(), 'absent.toml') }, /cannot read .*absent\.toml/],
  ]) {
    assert.throws(
      () => configure(flags, {}),
      (error) => error instanceof UsageError && expected.test(error.message),
    );
  }
});

test('a mistake near a password is named, and the password is not repeated', async () => {
  const aliases = 'oauth-issuer = "https://127.0.0.1:1"\n[oauth-scope-aliases]\naudit = "tag:monitoring"\n';
  const start = async (text) => {
    const { oauthIssuer, oauthScopeAliases } = configure({ config: fileWith(text) }, {});
    await (await startBroker({ oauthIssuer, oauthScopeAliases })).close();
  };
  for (const [text, expected] of [
    ['admin-password = "tide-Cable-17"\nhost = localhost', /at line 2, column 8/],
    ['ldap-bind-password = tide-Cable-17', /at line 1/],
    [
      `${aliases}admin-password = "tide-Cable-17"`,
      /admin-password in .* must come before \[oauth-scope-aliases]/,
    ],
    [`${aliases}ldap-password = "tide-Cable-17"`, /scope 1 of 'ldap-password' is neither/],
    ['[ldap-groups]\n"*" = "tag:management"\nhttp-port = 80', /http-port in .* must come before/],
  ])
    await assert.rejects(
      start(text),
      (error) => expected.test(error.message) && !/tide/.test(inspect(error)),
    );
});

test('startBroker() checks its options', async () => {
  await assert.rejects(startBroker({ datadir: 'x' }), /did you mean 'dataDir'/);
  await assert.rejects(startBroker({ amqpPort: 1.5 }), /option amqpPort must be a port/);
});

test('a broker that is given a cluster but no NATS servers does not start on its own', async () => {
  await assert.rejects(
    startBroker({ cluster: 'orders' }).then((broker) => broker.close()),
    /--cluster .* need --nats/,
  );
});

test('the disk reserve grows with the largest message, unless it is set', () => {
  assert.equal(configure({}, {}).diskFreeLimit, 128 << 20);
  assert.equal(configure({ maxMessageSize: '64MiB' }, {}).diskFreeLimit, 256 << 20);
  assert.equal(configure({ maxMessageSize: '64MiB', diskFreeLimit: '1MiB' }, {}).diskFreeLimit, 1 << 20);
});
