import type { Urls } from './server/ports.ts';
import { Server } from './server/server.ts';
import { parseSetting, SETTING_NAMES, type Settings, withDefaults } from './server/settings.ts';
import { unknownName } from './support/suggest.ts';

export type BrokerOptions = Partial<Settings>;

export interface RunningBroker extends Urls {
  /** Closes every connection, syncs, and releases the data directory. Rejects if storage has failed. */
  close(): Promise<void>;
}

/** Starts a broker in this process. With no options it runs in memory, on free loopback ports, and logs nothing. */
export async function startBroker(options: BrokerOptions = {}): Promise<RunningBroker> {
  const given: BrokerOptions = {};
  for (const [key, value] of Object.entries(options)) {
    const name = SETTING_NAMES.find((each) => each === key);
    if (name === undefined) throw unknownName('option', key, SETTING_NAMES);
    if (value !== undefined) Object.assign(given, parseSetting(name, value, `option ${name}`));
  }
  const { settings, notices } =
    given.rabbitmqConf === undefined
      ? { settings: given, notices: [] }
      : (await import('./server/rabbitmq/index.ts')).addRabbitmqSettings(given, {});
  const server = await Server.start(withDefaults(settings), { notices });
  return { ...server.urls, close: () => server.close() };
}
