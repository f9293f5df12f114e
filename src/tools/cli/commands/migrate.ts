import { UsageError } from '../../../support/errors.ts';
import { isNotFound } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import type { MigrationOptions } from '../migration/options.ts';
import { migrateFromRabbitMq } from '../migration/rabbitmq/migrate.ts';
import { OriginBroker } from '../migration/rabbitmq/origin.ts';

export const MIGRATE_COMMAND: ClientCommand = {
  usage: 'migrate',
  summary: "move a running RabbitMQ's or Pulsar's definitions and messages here",
  options: {
    '--from <url>': "RabbitMQ's management API or Pulsar's admin API, as http://USER:PASSWORD@HOST:PORT",
    '--dry-run': 'show the plan and stop',
    '--yes': 'do not ask',
    '--finish': 'once the old broker has no clients: move the rest, and end the migration',
    '--force': 'finish even though the old broker still has clients, links or messages',
    '--amqp <url>': "where Keyway reaches RabbitMQ's AMQP port, if not on that host",
    '--pulsar': "use Pulsar's admin API even if the origin has RabbitMQ's too",
    '--namespace <names>': "move only these of Pulsar's namespaces, separated by commas",
    '--service-url <url>': "Pulsar's proxy or mapped port, if its brokers' own addresses cannot be reached",
    '--from-token-file <file>': "a file with a superuser's token for Pulsar",
  },
  help: "It can be interrupted and run again. RabbitMQ's messages move by shovels, which run in the broker until --finish.",
  async run(context: Context<MigrationOptions>) {
    if (context.options.vhost !== undefined)
      throw new UsageError('migrate moves every vhost, so it takes no -p');
    if (!(await isFromPulsar(context))) return migrateFromRabbitMq(context);
    const { migrateFromPulsar } = await import('../migration/pulsar/migrate.ts');
    return migrateFromPulsar(context);
  },
};

async function isFromPulsar({ api, options }: Context<MigrationOptions>): Promise<boolean> {
  const { from, amqp, pulsar, namespace, serviceUrl, fromTokenFile } = options;
  const namesPulsar = (pulsar ?? namespace ?? serviceUrl ?? fromTokenFile) !== undefined;
  if (namesPulsar && amqp !== undefined)
    throw new UsageError('--amqp is for RabbitMQ, and cannot go with the options for Pulsar');
  if (namesPulsar || amqp !== undefined) return namesPulsar;
  return new OriginBroker(from, undefined, api.endpoint.timeoutSeconds).get('/overview').then(
    () => false,
    (error: Error) => isNotFound(error.cause),
  );
}
