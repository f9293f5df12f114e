import { Command } from 'commander';
import { SERVE_DEFAULTS, SETTING_NAMES, settingKey, SETTINGS, type Settings } from '../../server/settings.ts';
import { VERSION } from '../../support/version.ts';
import { configure } from './configuration.ts';
import { stopSignal } from './stop-signal.ts';
import { keepHeapTight, loadUnoptimised } from './v8-flags.ts';

const EXIT_GRACE_MS = 200;

export function serveCommand(): Command {
  const command = new Command('serve')
    .description('run the broker')
    .option('--config <file>', 'a TOML file of settings')
    .addHelpText(
      'after',
      '\nEach setting is also a variable, such as KEYWAY_DATA_DIR, and a key in the file, such as data-dir.',
    )
    .action((flags: Record<string, string | undefined>) =>
      serve(configure(flags, process.env)).finally(exitSoon),
    );
  const defaults: Partial<Record<keyof Settings, string | number>> = SERVE_DEFAULTS;
  for (const name of SETTING_NAMES) {
    const { placeholder, help } = SETTINGS[name];
    command.option(
      `--${settingKey(name)} <${placeholder}>`,
      name in defaults ? `${help} (default: ${String(defaults[name])})` : help,
    );
  }
  return command;
}

async function serve({ notices, ...settings }: ReturnType<typeof configure>): Promise<void> {
  // A closed log pipe must not stop the broker.
  process.stdout.on('error', () => {});
  const signal = stopSignal('ignored');
  const Server = await loadUnoptimised(async () => {
    const { Server } = await import('../../server/server.ts');
    await Server.preload(settings);
    return Server;
  });
  // The NATS client allocates a buffer for every packet, which under a tight heap would cause constant full collections.
  if (settings.nats === undefined) keepHeapTight();
  const server = await Server.start(settings, { signal, notices, ownsProcess: true }).catch(
    (error: unknown) => {
      if (!(error instanceof Error && error.name === 'AbortError')) throw error;
    },
  );
  if (server === undefined) return;
  await loadUnoptimised(() => server.buildRoutes());
  const urls = Object.fromEntries(
    Object.entries(server.urls).map(([key, url]) => [key.replace(/Url$/, ''), url.replace(/\/\/.*@/, '//')]),
  );
  server.logger.info({ version: VERSION, ...urls, dataDir: settings.dataDir }, 'ready');
  await server.stopped;
  server.logger.info({}, 'stopped');
}

/** The NATS client never closes a socket that it gave up dialling, and such a socket would keep the process alive. */
function exitSoon(): void {
  setTimeout(() => process.exit(), EXIT_GRACE_MS).unref();
}
