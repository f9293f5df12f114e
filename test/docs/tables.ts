// The manual's generated tables, by the names that the pages ask for.
import { readFileSync } from 'node:fs';
import { ON_CONSUME, QUEUE_ARGUMENTS } from '../../src/broker/arguments/queue-arguments.ts';
import { ACTIONS } from '../../src/broker/events/actions.ts';
import { LIMITS, OPERATOR_KEYS } from '../../src/broker/policies/policy.ts';
import { BROKER_SERIES } from '../../src/http/metrics/broker-series.ts';
import { FAMILIES } from '../../src/http/metrics/detailed.ts';
import { LINK_SERIES } from '../../src/http/metrics/link-series.ts';
import { QUEUE_SERIES } from '../../src/http/metrics/queue-series.ts';
import { ROUTING_SERIES } from '../../src/http/metrics/routing-series.ts';
import { POLICY_TABLE } from '../../src/protocols/pulsar/admin/policy-table.ts';
import { ROWS as OTHER_KEYS } from '../../src/server/rabbitmq/other-keys.ts';
import { settingKey } from '../../src/server/settings.ts';
import { benchCommand } from '../../src/tools/cli/bench.ts';
import { checkCommand } from '../../src/tools/cli/check.ts';
import { COMMANDS } from '../../src/tools/cli/commands/index.ts';
import { demoCommand } from '../../src/tools/cli/demo.ts';
import { serveCommand } from '../../src/tools/cli/serve.ts';
import { inspectRouter } from '../support/routes.ts';
import { code, table } from './markdown.ts';

const METHODS = ['GET', 'PUT', 'POST', 'DELETE'];

const codes = (names) => names.map(code).join(', ');
/** Help is written for a terminal, where `<` and `*` mean nothing. */
const prose = (help) => (help[0].toUpperCase() + help.slice(1)).replaceAll(/[<*]/g, '\\$&');

function settings() {
  const flagged = serveCommand().options.filter(({ long }) => long !== '--config');
  const rows = flagged.map(({ long, flags, description }) => {
    const [, help, fallback = ''] = /^(.*?)(?: \(default: (.*)\))?$/.exec(description);
    const meaning = flags.endsWith('<port>') ? help.replace(/: PORT.*/, '') : help;
    return [code(long.slice(2)), /<(.*)>/.exec(flags)[1], fallback, prose(meaning)];
  });
  return table(['Setting', 'Takes', 'Default', 'Meaning'], rows);
}

function commands() {
  const local = [serveCommand(), demoCommand(), benchCommand(), checkCommand()].map((command) => ({
    usage: `${command.name()} ${command.usage()}`,
    summary: command.description(),
  }));
  const sections = Object.entries({ 'Running a broker': local, ...COMMANDS }).map(([heading, list]) => {
    const rows = list.map(({ usage, summary, options = {} }) => [
      code(usage),
      [
        prose(summary),
        ...Object.entries(options).map(
          ([flags, help]) => `${code(flags)}: ${help.replaceAll(/[<*]/g, '\\$&')}`,
        ),
      ].join('<br>'),
    ]);
    return `### ${heading}\n\n${table(['Command', 'Does'], rows)}`;
  });
  return sections.join('\n\n');
}

const typesOf = (scopes) => scopes.map((scope) => (scope === 'named' ? 'subscription' : scope)).join(', ');

function queueArguments() {
  const all = Object.entries(QUEUE_ARGUMENTS);
  const rows = all
    .filter(([, [, , meaning]]) => meaning !== undefined)
    .map(([name, [scopes, , meaning]]) => {
      const marks = [LIMITS.has(name) && 'lower wins', OPERATOR_KEYS.test(name.slice(2)) && 'operator'];
      return [code(name), typesOf(scopes), meaning, marks.filter(Boolean).join(', ')];
    });
  const idle = all.filter(([, [, , meaning]]) => meaning === undefined).map(([name]) => name);
  return `${table(['Argument', 'On', 'Meaning', 'As a policy'], rows)}\n\nThese are accepted and have no effect: ${codes(idle)}.`;
}

const consumerArguments = () =>
  table(
    ['Argument', 'On', 'Meaning'],
    Object.entries(ON_CONSUME).map(([name, [scopes, , meaning]]) => [code(name), typesOf(scopes), meaning]),
  );

function keywayApi({ paths }) {
  const rows = Object.entries(paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, { summary, parameters = [] }]) => [
      code(`${method.toUpperCase()} ${path.slice(1)}`),
      summary,
      codes(parameters.filter((each) => each.in === 'query').map(({ name }) => name)),
    ]),
  );
  return table(['Route', 'Does', 'Query'], rows);
}

/** The routes whose paths match, without the part that matched. */
function routesUnder(routes, prefix) {
  const methodsByPath = new Map();
  for (const [method, pattern] of routes.map((route) => route.split(' '))) {
    if (!METHODS.includes(method) || !prefix.test(pattern)) continue;
    const path = pattern
      .replace(prefix, '')
      .replaceAll(/:(\w+)(\{.*?\})?/g, '{$1}')
      .replace(/\/(\{\w+\})\?$/, '[/$1]')
      .replace('{domain}/{tenant}/{namespace}/{topic}', 'TOPIC')
      .replace('{tenant}/{namespace}', 'NS');
    methodsByPath.set(path, [...(methodsByPath.get(path) ?? []), method]);
  }
  const rows = [...methodsByPath.keys()]
    .sort((one, other) => (one < other ? -1 : 1))
    .map((path) => [code(path), METHODS.filter((each) => methodsByPath.get(path).includes(each)).join(', ')]);
  return table(['Route', 'Methods'], rows);
}

const series = (list) =>
  table(
    ['Series', 'Type', 'Meaning'],
    list.map(({ name, type, help }) => [code(name), type, help]),
  );

const queueSeries = () =>
  table(
    ['Series', 'Type', 'In `/metrics`', 'Meaning'],
    QUEUE_SERIES.map(({ name, type, help, combine }) => [
      code(name),
      type,
      combine === undefined ? 'absent' : combine === Math.max ? 'highest' : 'sum',
      help,
    ]),
  );

const families = () => codes([...FAMILIES].filter(([, names]) => names).map(([family]) => family));

function alerts() {
  const rules = readFileSync('monitoring/alerts.yml', 'utf8').split('- alert: ').slice(1);
  const rows = rules.map((rule) => {
    const field = (name) => new RegExp(`^ +${name}: (['"]?)(.*)\\1$`, 'm').exec(rule)?.[2] ?? '';
    return [code(rule.split('\n')[0]), code(field('expr')), field('for'), field('description')];
  });
  return table(['Alert', 'Fires when', 'For', 'What to do'], rows);
}

const auditActions = () =>
  table(
    ['Action', 'Subject', 'Detail', 'Event'],
    Object.entries(ACTIONS).map(([action, { subject, facts, routingKey }]) => [
      code(action),
      subject,
      codes(facts),
      routingKey === undefined ? '' : code(routingKey),
    ]),
  );

function pulsarPolicies() {
  const rows = POLICY_TABLE.map(({ namespace, topic, field, isInQuery, quotaType }) => {
    const type = quotaType === undefined ? '' : `?backlogQuotaType=${quotaType}`;
    const onTopic = topic === undefined ? '' : code(topic + (isInQuery ? `?${topic}=N` : type));
    return [code(namespace + type), onTopic, code(field[0])];
  });
  return table(['Under `namespaces/NS/`', 'Under `TOPIC/`', "In the namespace's document"], rows);
}

function rabbitmqKeys() {
  const rows = OTHER_KEYS.map(({ keys, usual, stops, reason }) => {
    const unless = typeof stops === 'string' ? ` without ${code(settingKey(stops))}` : '';
    const outcome = stops === undefined ? 'No effect' : `Stops the start${unless}`;
    return [codes(keys.split(/\s+/)), usual === undefined ? outcome : `${outcome} †`, prose(reason)];
  });
  return table(['Keys', 'Outcome', 'Why, or what to do'], rows);
}

export async function makeTables() {
  const { routes, openApi } = await inspectRouter();
  return {
    settings: settings(),
    commands: commands(),
    'queue-arguments': queueArguments(),
    'consumer-arguments': consumerArguments(),
    'keyway-routes': keywayApi(openApi),
    'rabbitmq-routes': routesUnder(routes, /^\/api\/(?!keyway\/)/),
    'pulsar-routes': routesUnder(routes, /^\/admin\//),
    'broker-series': series(BROKER_SERIES),
    'routing-series': series(ROUTING_SERIES),
    'link-series': series(LINK_SERIES),
    'queue-series': queueSeries(),
    'metric-families': families(),
    alerts: alerts(),
    'audit-actions': auditActions(),
    'pulsar-policies': pulsarPolicies(),
    'rabbitmq-keys': rabbitmqKeys(),
  };
}
