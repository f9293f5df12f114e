// What clients can take, as far as their name and version tell. The protocol has no flags for these.

/** These clients give a permit back for each message that an ack set hides, so a part of a batch costs the whole. */
export const refundsHidden = (clientVersion: string): boolean => /^Pulsar[- ](Go|CPP)/.test(clientVersion);

/** Other clients close their connection at a command that they do not handle. */
export const hearsOfEndOfTopic = (clientVersion: string): boolean => clientVersion.startsWith('Pulsar-Java');

/**
 * Whether the client takes the messages that an ack set hides for acked, as Java's does from 4.2.4 on. Any other client
 * never acks such a batch unless it is set to ack by batch index, and does not tell the broker whether it is.
 */
export function acksPartsOfBatches(clientVersion: string): boolean {
  const [, release] = /^Pulsar-Java-v(\d+\.\d+\.\d+)(?!\d|-M)/.exec(clientVersion) ?? [];
  return release !== undefined && release.localeCompare('4.2.4', 'en', { numeric: true }) >= 0;
}

/** In a transaction this client gives an ack set with each message of a batch, so an id without one names one message. */
export const acksByIndexInTransactions = (clientVersion: string): boolean =>
  clientVersion.startsWith('Pulsar-Java');
