type Write = (fields: object, message: string) => void;

/** The part of a structured logger, such as pino, that the broker uses. */
export type Logger = Record<'debug' | 'info' | 'warn' | 'error', Write>;

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

/** The levels that RabbitMQ has by other names. */
export const RABBITMQ_LOG_LEVELS = new Map<string, LogLevel>([
  ['notice', 'info'],
  ['warning', 'warn'],
  ['critical', 'error'],
  ['alert', 'error'],
  ['emergency', 'error'],
  ['none', 'silent'],
]);

const ignore: Write = () => {};

export const SILENT: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };

export function withFields(logger: Logger, common: object): Logger {
  const at =
    (level: keyof Logger): Write =>
    (fields, message) =>
      logger[level]({ ...common, ...fields }, message);
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
