import { preconditionFailed } from '../support/errors.ts';
import { type Logger, type LogLevel, SILENT } from '../support/logger.ts';

/** The server's log, whose level can change while the broker's parts hold the log. */
export class ServerLog implements Logger {
  readonly #given: Logger | undefined;
  #target: Logger;

  private constructor(given: Logger | undefined, target: Logger) {
    this.#given = given;
    this.#target = target;
  }

  /** A logger that is `given` has its own level. */
  static async open(level: LogLevel, given: Logger | undefined): Promise<ServerLog> {
    return new ServerLog(given, given ?? (await createLogger(level)));
  }

  readonly debug: Logger['debug'] = (fields, message) => this.#target.debug(fields, message);
  readonly info: Logger['info'] = (fields, message) => this.#target.info(fields, message);
  readonly warn: Logger['warn'] = (fields, message) => this.#target.warn(fields, message);
  readonly error: Logger['error'] = (fields, message) => this.#target.error(fields, message);

  async setLevel(level: LogLevel): Promise<void> {
    if (this.#given !== undefined)
      throw preconditionFailed(
        'the program that started this broker gave it a logger, and sets the level there',
      );
    this.#target = await createLogger(level);
  }
}

async function createLogger(level: LogLevel): Promise<Logger> {
  if (level === 'silent') return SILENT;
  const { pino, stdTimeFunctions } = await import('pino');
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino<never>(
    { level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters },
    process.stdout,
  );
}
