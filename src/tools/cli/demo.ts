import { Command } from 'commander';
import { SERVE_DEFAULTS, settingKey } from '../../server/settings.ts';
import { UsageError } from '../../support/errors.ts';
import { configure } from './configuration.ts';
import { stopSignal } from './stop-signal.ts';

export function demoCommand(): Command {
  const command = new Command('demo')
    .description('run a broker in memory with lifelike traffic, to explore in the console')
    .action(demo);
  for (const name of ['amqpPort', 'pulsarPort', 'httpPort'] as const)
    command.option(`--${settingKey(name)} <port>`, `0 picks a free port (default: ${SERVE_DEFAULTS[name]})`);
  return command;
}

async function demo(flags: Record<string, string | undefined>): Promise<void> {
  // Only the ports are taken, so that no setting can point the demo at real data or off loopback.
  const { amqpPort, pulsarPort, httpPort } = configure(flags, process.env);
  if ([amqpPort, pulsarPort, httpPort].some((port) => typeof port !== 'number'))
    throw new UsageError('the demo runs all of its ports on loopback, so each must be given as a number');
  const { runDemo } = await import('../demo/demo.ts');
  const signal = stopSignal('ignored');
  console.log("Playing the last hour of a small shop's traffic…");
  await runDemo({ amqpPort, pulsarPort, httpPort }, signal, ({ urls: { httpUrl, amqpUrl, pulsarUrl } }) =>
    console.log(`
Open ${httpUrl} and log in as guest, with the password guest.

  notifications   is bound with #, so a spike from the catalog has buried it
  order-history   has a reader that lags, and a worker that hangs on to its keys
  payments        gets a misspelt key that reaches no queue

Your own clients can join at ${amqpUrl} and ${pulsarUrl}.
Nothing is written to disk. Ctrl-C ends it.`),
  );
}
