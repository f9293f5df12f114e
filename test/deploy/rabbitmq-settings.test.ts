import assert from 'node:assert/strict';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { addRabbitmqSettings } from '../../src/server/rabbitmq/index.ts';
import { UsageError } from '../../src/support/errors.ts';
import { configure } from '../../src/tools/cli/configuration.ts';
import { directoryWith } from './files.ts';

/** The settings that the files and variables add, and the notices without the directory's path. */
function read(files, variables = {}, given = {}) {
  const rabbitmqConf = directoryWith(typeof files === 'string' ? { 'rabbitmq.conf': files } : files);
  const { settings, notices } = addRabbitmqSettings({ rabbitmqConf, ...given }, variables);
  delete settings.rabbitmqConf;
  return { settings, notices: notices.join('\n').replaceAll(`${rabbitmqConf}/`, '') };
}

test('the keys that Keyway has a setting for are honoured, however the file was saved', () => {
  const text = `# é
    loopback_users = none
    listeners.tcp.default = 5673   # a comment
    management.tcp.port=8080
    default_user = $(OWNER)
    default_pass = 'se#cret'
    default_vhost = shop
    default_permissions.read = .*
    default_user_tags.administrator = true
    default_queue_type = quorum

    Heartbeat = 30
    consumer_timeout = 3600000
    cluster_name = east coast
    total_memory_available_override_value = 2Gi
    vm_memory_high_watermark.relative = 0.5
    disk_free_limit.absolute = 2GB
    max_message_size = 1MiB
    log.console = true
    log.console.level = warning
    load_definitions = /etc/definitions.json
    definitions.skip_if_unchanged = TRUE`;
  for (const saved of [text, `\uFEFF${text.replaceAll('\n', '\r\n')}\r\n`])
    assert.deepEqual(read(saved, { OWNER: 'ops' }), {
      notices: '',
      settings: {
        remoteGuest: true,
        amqpPort: 5673,
        httpPort: 8080,
        adminUser: 'ops',
        adminPassword: 'se#cret',
        adminUnlessImported: true,
        defaultVhost: 'shop',
        defaultQueueType: 'quorum',
        heartbeat: 30,
        consumerTimeout: 3_600_000,
        clusterName: 'east coast',
        memoryLimit: 2 ** 30,
        diskFreeLimit: 2e9,
        maxMessageSize: 2 ** 20,
        logLevel: 'warn',
        definitions: '/etc/definitions.json',
        definitionsSkipUnchanged: true,
      },
    });
});

test('each source overrides the earlier ones, and what is overridden or unused is named', () => {
  const { settings, notices } = read(
    {
      'rabbitmq.conf':
        'heartbeat = 1\ndefault_pass = first-Secret\ncluster_name = a\ncollect_statistics_interval = 5',
      'conf.d/20-b.conf': 'heartbeat = 3',
      'conf.d/10-a.conf': 'heartbeat = 2',
      'conf.d/30-c.conf.disabled': 'heartbeat = 4',
      'advanced.config':
        '% Comment\n[{rabbit, [{consumer_timeout, undefined}]}, {kernel, [{net_ticktime, 9}]}].',
      'rabbitmq-env.conf': 'NODE_PORT=5000\nexport RABBITMQ_DEFAULT_USER="nobody"',
    },
    {
      RABBITMQ_DEFAULT_USER: 'ops',
      RABBITMQ_DEFAULT_PASS: 'second-Secret',
      RABBITMQ_ERLANG_COOKIE: 'a-Secret',
    },
    { clusterName: 'b' },
  );
  assert.deepEqual(settings, {
    heartbeat: 3,
    consumerTimeout: Number.MAX_SAFE_INTEGER,
    amqpPort: 5000,
    adminUser: 'ops',
    adminPassword: 'second-Secret',
    clusterName: 'b',
  });
  for (const named of [
    'heartbeat (conf.d/10-a.conf, line 1) has no effect: heartbeat (conf.d/20-b.conf, line 1) overrides it',
    'default_pass (rabbitmq.conf, line 2) has no effect: RABBITMQ_DEFAULT_PASS overrides it',
    'cluster_name (rabbitmq.conf, line 3) has no effect: the setting cluster-name overrides it',
    'collect_statistics_interval (rabbitmq.conf, line 4) has no effect',
    'kernel.net_ticktime (advanced.config) has no effect',
    'RABBITMQ_ERLANG_COOKIE has no effect',
  ])
    assert.ok(notices.includes(named), named);
  assert.doesNotMatch(notices, /Secret/);
});

test("the image's default does not admit a guest whom rabbitmq.conf keeps to loopback", () => {
  const files = { 'conf.d/10-defaults.conf': 'loopback_users.guest = false' };
  assert.deepEqual(read(files).settings, { remoteGuest: true });
  assert.deepEqual(read({ ...files, 'rabbitmq.conf': 'loopback_users.guest = true' }).settings, {
    remoteGuest: false,
  });
});

test("the image's default admits no left-over guest beside another first user", () => {
  const files = { 'conf.d/10-defaults.conf': 'loopback_users.guest = false' };
  const variables = { RABBITMQ_DEFAULT_USER: 'ops' };
  assert.equal(read(files, variables).settings.remoteGuest, undefined);
  assert.equal(read(files, {}, { adminUser: 'admin' }).settings.remoteGuest, undefined);
  for (const conf of ['load_definitions = /users.json', 'loopback_users = none'])
    assert.equal(read({ ...files, 'rabbitmq.conf': conf }, variables).settings.remoteGuest, true, conf);
});

test("an address in Erlang's form keeps a port off the network", () => {
  const config = `[{rabbit, [{tcp_listeners, [{{0,0,0,0,0,0,0,1}, 5672}]}]},
    {rabbitmq_prometheus, [{tcp_config, [{ip, {127,0,0,1}}, {port, 15692}]}]}].`;
  assert.deepEqual(read({ 'advanced.config': config }).settings, {
    amqpPort: '[0:0:0:0:0:0:0:1]:5672',
    pulsarPort: 'off',
    metricsPort: '127.0.0.1:15692',
  });
});

test("Keyway's administrator is never mixed with RabbitMQ's", () => {
  const { settings } = read(
    'default_pass = other\ndefault_permissions.read = .*',
    {},
    { adminUser: 'admin' },
  );
  assert.deepEqual(settings, { adminUser: 'admin' });
});

test("Erlang's syntax works in a file and in the VM's arguments", () => {
  const config = `[{rabbit, [{loopback_users, []}, {tcp_listeners, [{"0.0.0.0", 5673}]}, {default_vhost, <<"shop">>},
    {disk_free_limit, "1GB"}, {vm_memory_high_watermark, {absolute, "1024MiB"}}]},
    {rabbitmq_management, [{listener, [{port, 8080}, {ssl, false}]}]}].`;
  const variables = {
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '+P 99 -rabbit log [{console,[{level,error}]}] heartbeat 5 -rabbitmq_management load_definitions "/a b.json"',
  };
  assert.deepEqual(read({ 'rabbitmq.config': config }, variables).settings, {
    remoteGuest: true,
    amqpPort: '0.0.0.0:5673',
    defaultVhost: 'shop',
    diskFreeLimit: 1e9,
    memoryLimit: 2 ** 30,
    httpPort: 8080,
    logLevel: 'error',
    heartbeat: 5,
    definitions: '/a b.json',
    adminUser: 'guest',
    adminPassword: 'guest',
  });
});

test('plug-ins open their ports, and the others stay closed', () => {
  const conf = 'stream.listeners.tcp.1 = 5553\nprometheus.tcp.port = 9090';
  assert.deepEqual(read(conf).settings, { streamPort: 5553, metricsPort: 9090 });
  const listed = (enabled_plugins) => read({ 'rabbitmq.conf': conf, enabled_plugins });
  const some = listed('% Ours\r\n[rabbitmq_shovel_management,\r\n rabbitmq_prometheus, rabbitmq_top].\r\n');
  assert.deepEqual(some.settings, { metricsPort: 9090 });
  assert.match(
    some.notices,
    /rabbitmq_top .* no effect.*\n.*line 1\) has no effect: rabbitmq_stream is not enabled/,
  );
  assert.deepEqual(listed('[].').settings, { httpPort: 'off' });
  const mqtt = read('mqtt.max_session_expiry_interval_seconds = 90', {
    RABBITMQ_ENABLED_PLUGINS: 'rabbitmq_management,rabbitmq_web_mqtt',
  });
  assert.deepEqual(mqtt.settings, { mqttPort: 1883, webMqttPort: 15675, mqttMaxSessionExpiry: '90s' });
  const usual = { RABBITMQ_ENABLED_PLUGINS: 'rabbitmq_stream_management,rabbitmq_prometheus' };
  assert.deepEqual(read('', usual).settings, { streamPort: 5552, metricsPort: 15692 });
  assert.deepEqual(read('prometheus.authentication.enabled = true', usual).settings, { streamPort: 5552 });
});

test('TLS is on the ports that RabbitMQ has it on, and a certificate is a login only with EXTERNAL', () => {
  const conf = `listeners.tcp = none
    listeners.ssl.default = :::5671
    ssl_options.certfile = /cert.pem
    ssl_options.keyfile = /key.pem
    ssl_options.cacertfile = /ca.pem
    ssl_options.verify = verify_peer
    ssl_options.fail_if_no_peer_cert = false\n`;
  const expected = {
    amqpPort: 'off',
    pulsarPort: 'off',
    amqpsPort: '[::]:5671',
    tlsCert: '/cert.pem',
    tlsKey: '/key.pem',
    tlsOnly: false,
  };
  assert.deepEqual(read(conf).settings, expected);
  const external = `${conf}auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\n`;
  assert.throws(() => read(external), /must be common_name/);
  assert.deepEqual(
    read(`${external}ssl_cert_login_from = common_name\nmanagement.ssl.port = 15671`).settings,
    {
      ...expected,
      tlsClientCa: '/ca.pem',
      httpPort: 'off',
      httpsPort: 15671,
    },
  );
});

test('a demand for certificates holds on its own ports, and makes no certificate a login', () => {
  const conf = `listeners.ssl.default = 5671
    mqtt.listeners.ssl.default = 8883
    management.ssl.port = 15671
    ssl_options.certfile = /cert.pem
    ssl_options.cacertfile = /ca.pem
    ssl_options.verify = verify_peer\n`;
  const clients = (more) => {
    const { tlsClientCa, tlsClientRequired, tlsClientLogin = true } = read(conf + more).settings;
    return [tlsClientCa, tlsClientRequired, tlsClientLogin];
  };
  for (const more of ['', 'ssl_options.fail_if_no_peer_cert = true'])
    assert.deepEqual(clients(more), ['/ca.pem', ['amqp', 'mqtt'], false]);
  const management = 'management.ssl.verify = verify_peer\nmanagement.ssl.cacertfile =';
  assert.deepEqual(clients(`${management} /ca.pem`), ['/ca.pem', ['amqp', 'mqtt', 'http'], false]);
  assert.throws(() => clients(`${management} /other.pem`), /all ports have the same tls-client-ca/);
  const login = 'mqtt.ssl_cert_login = true\nssl_cert_login_from = common_name';
  assert.deepEqual(clients(login), ['/ca.pem', ['amqp', 'mqtt'], true]);
});

test('OAuth 2 is honoured if it is among the backends', () => {
  const conf = `auth_oauth2.issuer = https://id.example.com
    auth_oauth2.resource_server_id = rabbitmq
    auth_oauth2.scope_prefix = ''
    auth_oauth2.preferred_username_claims.10 = email
    auth_oauth2.preferred_username_claims.2 = name
    auth_oauth2.scope_aliases.Admin = rabbitmq.tag:administrator
    auth_oauth2.scope_aliases.1.alias = api://read
    auth_oauth2.scope_aliases.1.scope = rabbitmq.read:*/* rabbitmq.tag:management\n`;
  assert.deepEqual(read(conf).settings, {});
  assert.deepEqual(read(`${conf}auth_backends.1 = oauth2\nauth_backends.2 = internal`).settings, {
    oauthIssuer: 'https://id.example.com',
    oauthAudience: 'rabbitmq',
    oauthScopePrefix: '',
    oauthUsernameClaims: ['name', 'email'],
    oauthScopeAliases: {
      Admin: ['rabbitmq.tag:administrator'],
      'api://read': ['rabbitmq.read:*/*', 'rabbitmq.tag:management'],
    },
  });
});

test('a key that bears on safety stops the start, by its name and line', () => {
  const tls = 'listeners.ssl.default = 5671\nssl_options.certfile = /cert.pem';
  for (const line of [
    'ssl_options.fail_if_no_peer_cert = true',
    'ssl_options.verify = verify_peer',
    'ssl_options.versions.1 = tlsv1.3',
    'mqtt.ssl_cert_client_id_from = distinguished_name',
    'cluster_formation.classic_config.nodes.1 = rabbit@another-machine',
    'ssl_options.crl_check = peer',
    'ssl_options.password = a-Secret',
    'auth_backends.1 = ldap',
    'auth_backends.1 = http',
    'auth_backends.1.authn = internal',
    'auth_mechanisms.1 = EXTERNAL',
    'loopback_users.ops = true',
    'default_permissions.write = ^$',
    'default_user_tags.administrator = false',
    'default_pass = encrypted:a-Secret',
    'proxy_protocol = true',
    'cluster_formation.peer_discovery_backend = k8s',
    'default_policies.operator.a.max_length = 5',
    'definitions.import_backend = https',
    'ssl_option.verify = verify_peer',
    'heartbeat = soon',
    'default_pass =',
    'default_pass = $(UNSET)',
  ]) {
    const source = new RegExp(`${line.split(' ')[0]} \\(.*rabbitmq.conf, line 3\\)`);
    assert.throws(
      () => read(`${tls}\n${line}`),
      (error) => error instanceof UsageError && source.test(error.message) && !/Secret/.test(error.message),
      line,
    );
  }
  assert.throws(
    () => read({ enabled_plugins: '[rabbitmq_message_deduplication].' }),
    /deduplication .*lacks/,
  );
  assert.throws(() => read({ enabled_plugins: '[rabbitmq_trust_store].' }), /trust_store .*lacks/);
  assert.throws(() => read('', { RABBITMQ_SERVER_START_ARGS: '-config /etc/more' }), /-config .*would miss/);
  assert.match(read('cluster_formation.classic_config.nodes.1 = rabbit@localhost').notices, /no effect/);
  assert.match(read('proxy_protocol = true', {}, { proxyProtocol: ['10.0.0.1'] }).notices, /no effect/);
});

test('a file that cannot be read is named, with the line if there is one', () => {
  for (const [files, expected] of [
    ['\ndefault_pass a-Secret', /rabbitmq.conf, line 2 is not of the form key = value$/],
    [{ enabled_plugins: '[a,\n b c].' }, /enabled_plugins is not in Erlang's syntax at line 2, column 4/],
    [{ 'advanced.config': '['.repeat(100_000) }, /not in Erlang's syntax/],
    [{ 'advanced.config': '[rabbit].' }, /must be a list/],
    [{ 'rabbitmq.conf': Buffer.from('\uFEFFheartbeat = 1', 'utf16le') }, /cannot read .*utf-8/],
    [{ 'rabbitmq.conf': '#'.repeat(2 ** 20 + 1) }, /it has over/],
  ])
    assert.throws(() => read(files), expected);
  assert.throws(() => configure({ rabbitmqConf: join(directoryWith({}), 'absent.conf') }, {}), /cannot read/);
  const rabbitmqConf = directoryWith({});
  symlinkSync('unmounted.conf', join(rabbitmqConf, 'rabbitmq.conf'));
  assert.throws(() => configure({ rabbitmqConf }, {}), /cannot read .*rabbitmq.conf/);
});

test('the variables that Kubernetes sets for services change nothing', () => {
  const address = 'tcp://10.96.0.7:5672';
  const injected = {
    KEYWAY_AMQP_PORT: address,
    RABBITMQ_PORT: address,
    RABBITMQ_NODE_PORT: address,
    RABBITMQ_PORT_5672_TCP_ADDR: '10.96.0.7',
    RABBITMQ_SERVICE_HOST: '10.96.0.7',
  };
  assert.deepEqual(configure({}, injected), configure({}, {}));
});
