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
