import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError } from '../../support/errors.ts';

/** Every RabbitMQ node has this directory for its messages. */
const MARK = 'msg_stores';

/** A broker that started beside RabbitMQ's data would look like that node with all its messages gone. */
export function checkHasNoRabbitmqData(directory: string): void {
  const nodes = [directory, ...within(directory), ...within(join(directory, 'mnesia'))];
  const found = nodes.find((node) => existsSync(join(node, MARK)));
  if (found === undefined) return;
  throw new UsageError(
    `${found} holds RabbitMQ's data, which Keyway cannot read and has left untouched. Give Keyway an empty directory, and move the definitions and messages from the running RabbitMQ with 'keyway migrate'`,
  );
}

function within(directory: string): string[] {
  try {
    return readdirSync(directory).map((name) => join(directory, name));
  } catch {
    // Opening the data directory reports what is wrong with it.
    return [];
  }
}
