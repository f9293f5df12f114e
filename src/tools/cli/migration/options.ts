import { UsageError } from '../../../support/errors.ts';
import { type ApiEndpoint, endpointOf } from '../client/endpoint.ts';
import { confirm } from '../client/input.ts';

export interface MigrationOptions {
  readonly from?: string;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
  readonly finish?: boolean;
  readonly force?: boolean;
  readonly amqp?: string;
  readonly pulsar?: boolean;
  readonly namespace?: string;
  readonly serviceUrl?: string;
  readonly fromTokenFile?: string;
}

export async function checkConfirmed({ yes, finish }: MigrationOptions): Promise<void> {
  if (!yes && !(await confirm(finish ? 'Finish the migration?' : 'Migrate?')))
    throw new Error('nothing was changed; answer yes, or pass --yes');
}

export function originEndpointOf(
  from: string | undefined,
  token: string | undefined,
  timeoutSeconds: number,
): ApiEndpoint {
  try {
    return endpointOf(from ?? '', token, timeoutSeconds);
  } catch {
    throw new UsageError(
      "--from must name RabbitMQ's management port or Pulsar's HTTP port, as in http://USER:PASSWORD@HOST:15672, with any / ? or # in the password percent-encoded",
    );
  }
}
