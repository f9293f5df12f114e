/** The ways in which a client gives a message back. Quorum queues count only some as failed deliveries. */
export const RETURNS = [
  { name: 'reject', isFailure: true, giveBack: (channel, message) => channel.reject(message, true) },
  { name: 'a closed channel', isFailure: true, giveBack: (channel) => channel.close() },
  { name: 'nack', isFailure: false, giveBack: (channel, message) => channel.nack(message) },
  { name: 'recover', isFailure: false, giveBack: (channel) => channel.recover() },
];
