import type { Session } from '../../broker/session.ts';

/** Direct reply-to. Behind each requester stands a temporary queue, whose name is this, a dot and a random part. */
export const REPLY_TO = 'amq.rabbitmq.reply-to';

/** Any user may ask for such a queue, to see if the requester is still there. */
export function isReplyQueue({ vhost }: Session, name: string): boolean {
  return name.startsWith(`${REPLY_TO}.`) && vhost.queues.get(name) !== undefined;
}
