import { z } from '@hono/zod-openapi';
import { CATEGORIES, isKindOf } from '../../audit/entry.ts';
import { ACTIONS } from '../../broker/events/actions.ts';
import { OUTCOMES } from '../../broker/events/events.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { badRequest } from '../errors.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const MOST_ENTRIES = 10_000;

const Time = z.iso
  .datetime({ offset: true, error: 'expected a time such as 2030-01-31T12:00:00Z' })
  .transform((time) => new Date(time).toISOString());

/** Strict, since a misspelt filter would pass for an answer to the question. */
const Filter = z.strictObject({
  since: Time.optional(),
  until: Time.optional(),
  before: z
    .string()
    .regex(/^[\da-f]+-\d+$/, "expected an entry's id")
    .optional()
    .describe("For the page before an entry: that entry's `id`, with its `time` as `until`"),
  user: z.string().optional(),
  action: z
    .string()
    .refine(
      (words) => Object.keys(ACTIONS).some((action) => isKindOf(action, words)),
      'expected an action such as queue.purge, or its first words, such as queue',
    )
    .optional()
    .describe('An action, or its first words, such as `queue`'),
  outcome: z.enum(OUTCOMES).optional(),
  vhost: z.string().optional(),
  category: z.enum(CATEGORIES).optional(),
  limit: z.coerce.number().int().min(1).max(MOST_ENTRIES).default(100),
  per: z
    .literal('category')
    .optional()
    .describe('Applies the limit to each category, so that a flood hides no other entry'),
});

const Entry = component('AuditEntry', {
  time: z.string().describe('In ISO 8601 and UTC'),
  user: z.string().describe('Empty for the broker itself, and for a login that named no known user'),
  address: z.string(),
  action: z.string(),
  subject: z.string(),
  outcome: z.enum(OUTCOMES),
  detail: z.string().describe('What was set or counted, or why the action was refused or failed'),
  vhost: z.string(),
  door: z.string(),
  login: z.string().describe('How the user logged in'),
  node: z.string(),
  category: z.enum(CATEGORIES),
  id: z.string().describe('Empty while the entry waits for room on the disk'),
});

const Report = component('AuditReport', {
  entries: z.array(Entry).describe('The newest that match, oldest first'),
  categories: z.array(
    z.object({
      name: z.enum(CATEGORIES),
      entries: z.int(),
      bytes: z.int(),
      limitBytes: z.int(),
      evicted: z.int().describe('Entries that have given way to newer entries of the category'),
      lost: z
        .int()
        .describe(
          'Entries that could not be written, because the disk was full or slow, or that a salvage lacks',
        ),
    }),
  ),
  missing: z.array(z.string()).describe('What the answer may lack, and why'),
});

const route = defineRoute({
  method: 'get',
  path: '/audit',
  summary: 'Who did what, from where and with what outcome, on every node',
  middleware: [requireRole('administrator')],
  request: { query: Filter },
  responses: { 200: json('The entries, and how full the trail is', Report) },
});

export type AuditEntryJson = z.infer<typeof Entry>;
export type AuditJson = z.infer<typeof Report>;

export function addAuditRoute(api: KeywayApi, { audit }: HttpContext): void {
  api.openapi(route, async (c) => {
    const filter = c.req.valid('query');
    if (filter.before !== undefined && filter.until === undefined)
      throw badRequest("before: needs the entry's time as until");
    return c.json(await audit.read(filter), 200);
  });
}
