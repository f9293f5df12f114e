import { UsageError } from '../../support/errors.ts';
import type { Settings } from '../settings.ts';
import { isImageDefault, translateAccess } from './access.ts';
import type { Variables } from './entry.ts';
import { translateListeners } from './listeners.ts';
import { judgeOtherKeys } from './other-keys.ts';
import { translatePlugins } from './plugins.ts';
import { translateResources } from './resources.ts';
import { readSources } from './sources.ts';
import { Translation } from './translation.ts';

export interface RabbitmqSettings {
  /** The given settings, and below them what RabbitMQ's files and variables say. */
  readonly settings: Partial<Settings>;
  /** For the log: each key that has no effect. */
  readonly notices: readonly string[];
}

/** Throws `UsageError`, naming every key that bears on safety and cannot be honoured. */
export function addRabbitmqSettings(given: Partial<Settings>, variables: Variables): RabbitmqSettings {
  const { entries, plugins } = readSources(given.rabbitmqConf, variables);
  const translation = new Translation(given);
  // conf.d overrides rabbitmq.conf, but the image's default must not undo a user's restriction.
  for (const entry of [
    ...entries.filter(isImageDefault),
    ...entries.filter((each) => !isImageDefault(each)),
  ]) {
    if (/^loopback_users=none$/i.test(`${entry.key}=${entry.value}`))
      translation.add({ ...entry, value: 'false' }, 'loopback_users.guest');
    else translation.add(entry);
  }
  translateListeners(translation, plugins && translatePlugins(translation, plugins));
  translateAccess(translation);
  translateResources(translation);
  judgeOtherKeys(translation);
  const { settings, notices, refusals } = translation;
  if (refusals.length > 0)
    throw new UsageError(
      [
        "these settings of RabbitMQ's cannot be honoured, and may bear on safety. Change or remove each:",
        ...refusals,
      ].join('\n  '),
    );
  return { settings: { ...settings, ...given }, notices };
}
