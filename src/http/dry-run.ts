// What the dry runs of policies and of imports share.
import { z } from '@hono/zod-openapi';
import { FATES, LOSS_CAUSES } from '../broker/policies/losses.ts';
import { component } from './keyway/api.ts';

const Loss = component('Loss', {
  vhost: z.string(),
  queue: z.string(),
  policy: z.string().optional().describe('The policy that would hold for the queue'),
  operatorPolicy: z.string().optional(),
  cause: z.enum(LOSS_CAUSES),
  messages: z.int().optional().describe('Absent if the queue is down, or its messages could not be read'),
  fate: z.enum(FATES),
  detail: z.string(),
});

export const Losses = z
  .array(Loss)
  .readonly()
  .describe('What would leave the queues. No message is counted twice');

export type LossJson = z.infer<typeof Loss>;
