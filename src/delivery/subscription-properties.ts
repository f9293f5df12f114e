// The labels that users give a durable subscription. They are a note on the subscription's log.
import type { Log } from '../storage/log/log.ts';
import { preconditionFailed } from '../support/errors.ts';

export type Properties = Readonly<Record<string, string>>;

const NOTE_PREFIX = '\x01properties ';
const MOST_CHARACTERS = 4096;

export function checkProperties(properties: Properties): Properties {
  if (JSON.stringify(properties).length <= MOST_CHARACTERS) return properties;
  throw preconditionFailed(
    `a subscription's properties may have at most ${MOST_CHARACTERS} characters as JSON`,
  );
}

export function readProperties(log: Log, subscription: string): Properties {
  return JSON.parse(log.note(NOTE_PREFIX + subscription) ?? '{}') as Properties;
}

/** Replaces all the properties. A subscription with none has no note. */
export function writeProperties(log: Log, subscription: string, properties: Properties = {}): void {
  const name = NOTE_PREFIX + subscription;
  const value = Object.keys(properties).length === 0 ? undefined : JSON.stringify(properties);
  if (value !== log.note(name)) log.setNoteLater(name, value);
}
