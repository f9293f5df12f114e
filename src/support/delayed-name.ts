/** Stands among the queues that a message reached, if the message waits in a delayed exchange. */
export const DELAYED = '(delayed)';
