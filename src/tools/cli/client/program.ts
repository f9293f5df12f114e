// Registers the client commands with commander, and runs the command that is chosen.
import { type Command, Option } from 'commander';
import { describeError, hasErrorCode, UsageError } from '../../../support/errors.ts';
import { ApiClient, ApiError } from './api.ts';
import type { ClientCommand } from './command.ts';
import { controlEndpointOf, DEFAULT_URL, endpointOf, readCertificate } from './endpoint.ts';
import { explain } from './explain.ts';
import { Output, printable } from './output.ts';

const DASHED_PASSWORD = 'error: unknown option; put -- before a password that begins with a dash';

interface GlobalOptions {
  url?: string;
  clientCert?: string;
  clientKey?: string;
  vhost?: string;
  quiet?: boolean;
  silent?: boolean;
  json?: boolean;
  formatter?: string;
  tableHeaders: boolean;
  timeout: string;
}

/** `sections` gives the commands under each heading of the help. */
export function addClientCommands(
  program: Command,
  sections: Record<string, readonly ClientCommand[]>,
): void {
  program
    .option(
      '--url <url>',
      `the broker's HTTP port (default: KEYWAY_URL, KEYWAY_CONTROL_SOCKET, or guest at ${DEFAULT_URL})`,
    )
    .option('--client-cert <file>', 'a PEM certificate to show over https (default: KEYWAY_CLIENT_CERT)')
    .option('--client-key <file>', "its private key (default: KEYWAY_CLIENT_KEY, or the certificate's file)")
    .option('-p, --vhost <name>', 'the virtual host (default: /)')
    .option('-q, --quiet', 'print results only')
    .option('-s, --silent', 'the same as -q --no-table-headers')
    .option('--json', 'print JSON')
    .addOption(new Option('--formatter <name>', 'json is the same as --json').choices(['json', 'table']))
    .option('--no-table-headers', 'leave out the row of column names')
    .option('-t, --timeout <seconds>', 'give up when the broker is silent for this long', '60')
    .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
    .configureOutput({ outputError: (text, write) => write(withoutSecrets(text)) });
  for (const [heading, definitions] of Object.entries(sections)) {
    program.commandsGroup(`${heading}:`);
    for (const definition of definitions) addCommand(program, definition);
  }
  process.stdout.on('error', endOnLostOutput);
  process.stderr.on('error', () => {});
}

function addCommand(program: Command, definition: ClientCommand): void {
  const [, group, usage] = /^(?:(\w+) (?=\w))?(.*)$/.exec(definition.usage)!;
  const parent = group
    ? (program.commands.find((each) => each.name() === group) ?? program.command(group))
    : program;
  const command = parent.command(usage).description(definition.summary);
  if (group) parent.description(parent.commands.map((each) => each.name()).join(', '));
  command
    .showHelpAfterError(`usage: keyway ${definition.usage}`)
    .action(() => run(definition, command).catch(rethrowPrintable));
  for (const [flags, help] of Object.entries(definition.options ?? {})) {
    if (flags.includes('=')) command.option(flags, help, (value, all?: string[]) => [...(all ?? []), value]);
    else command.option(flags, help);
  }
  if (definition.help) command.addHelpText('after', `\n${definition.help}`);
  if (usage.includes('[password]')) {
    // Commander quotes an unknown option, which here may be the password.
    command.showHelpAfterError(false).configureOutput({ outputError: () => {} });
    command.exitOverride((error) => {
      const text = error.code === 'commander.unknownOption' ? DASHED_PASSWORD : withoutSecrets(error.message);
      if (error.exitCode !== 0) console.error(`${text}\nusage: keyway ${definition.usage}`);
      throw error;
    });
  }
}

/** An error's message may quote names that a user or the broker gave. */
function rethrowPrintable(error: unknown): never {
  throw new (error instanceof UsageError ? UsageError : Error)(printable(describeError(error)));
}

async function run(definition: ClientCommand, command: Command): Promise<void> {
  const options = command.optsWithGlobals<GlobalOptions>();
  const { KEYWAY_URL, KEYWAY_TOKEN, KEYWAY_CONTROL_SOCKET, KEYWAY_CLIENT_CERT, KEYWAY_CLIENT_KEY } =
    process.env;
  // The error does not quote the value, which may be the rest of a password that begins with -t.
  if (!/^[1-9]\d{0,5}$/.test(options.timeout)) throw new UsageError('--timeout must be 1 to 999999 seconds');
  const timeout = Number(options.timeout);
  const url = options.url ?? (KEYWAY_URL || undefined);
  const api = new ApiClient(
    url === undefined && KEYWAY_CONTROL_SOCKET && !KEYWAY_TOKEN
      ? controlEndpointOf(KEYWAY_CONTROL_SOCKET, timeout)
      : endpointOf(
          url ?? DEFAULT_URL,
          KEYWAY_TOKEN,
          timeout,
          readCertificate(
            options.clientCert ?? (KEYWAY_CLIENT_CERT || undefined),
            options.clientKey ?? (KEYWAY_CLIENT_KEY || undefined),
          ),
        ),
  );
  const out = new Output({
    isJson: options.json ?? options.formatter === 'json',
    isQuiet: options.quiet ?? options.silent ?? false,
    hasHeaders: options.tableHeaders && !options.silent,
  });
  const vhost = options.vhost ?? '/';
  try {
    const message = await definition.run({ api, out, vhost, options }, command.args);
    if (typeof message === 'string') out.report({ result: 'ok', message }, message);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    const names = command.registeredArguments.map((each, index) => [each.name(), command.args[index]]);
    throw new Error(await explain(error, api, { vhost, ...Object.fromEntries(names) }), { cause: error });
  }
}

/** Commander quotes an unknown argument, which may be a URL with a password after a misspelt --url. */
function withoutSecrets(text: string): string {
  return text.replace(/\/\/.*@/s, '//').replaceAll(/[^\n]+/g, printable);
}

/** A reader that has seen enough, such as `head`, is no failure. */
function endOnLostOutput(error: Error): void {
  if (hasErrorCode(error, 'EPIPE')) process.exit();
  console.error(`keyway: cannot write the output: ${error.message}`);
  process.exit(1);
}
