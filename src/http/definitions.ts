import { z } from '@hono/zod-openapi';
import { type Context, Hono } from 'hono';
import type { Broker } from '../broker/broker.ts';
import { parsingDocument } from '../broker/definitions/document.ts';
import { type DefinitionsExport, exportDefinitions } from '../broker/definitions/export.ts';
import { DefinitionsError } from '../broker/definitions/faults.ts';
import { importDefinitions } from '../broker/definitions/import.ts';
import { SUBSCRIPTION_NAMES } from '../broker/definitions/partition-subscriptions.ts';
import { Pacer } from '../support/async/pacer.ts';
import { VERSION } from '../support/version.ts';
import { checkRole } from './authentication.ts';
import type { Env, HttpContext } from './context.ts';
import { Losses } from './dry-run.ts';
import { outsideEdit } from './edits.ts';
import { badRequest, found } from './errors.ts';
import { component, defineRoute, json, type KeywayApi } from './keyway/api.ts';
import { RABBITMQ_VERSION } from './rabbitmq/identity.ts';
import { inChunks, streamText } from './stream-text.ts';

const PATHS = ['/definitions/:vhost?', '/all-configuration'];
const STEPS_PER_ENTRY = 20;
const HEADER = {
  rabbit_version: RABBITMQ_VERSION,
  rabbitmq_version: RABBITMQ_VERSION,
  product_name: 'Keyway',
  product_version: VERSION,
};

const Report = component('ImportReport', {
  created: z.record(z.string(), z.int()),
  replaced: z
    .array(
      z.object({
        section: z.string(),
        vhost: z.string().optional(),
        name: z.string(),
        fields: z.array(z.string()).readonly().optional().describe('What changes, such as `password`'),
      }),
    )
    .readonly()
    .optional()
    .describe('In a dry run: the existing entries that would change'),
  warnings: z.array(z.string()).readonly(),
  losses: Losses.optional(),
});
const Refusal = z.object({
  error: z.string(),
  reason: z.string(),
  errors: z
    .array(z.object({ path: z.string(), message: z.string() }))
    .readonly()
    .optional(),
});

export type ImportJson = z.infer<typeof Report>;
export type ImportFailureJson = z.infer<typeof Refusal>;

/** RabbitMQ's routes, for /api. */
export function definitionsRoutes({ broker }: HttpContext): Hono<Env> {
  return new Hono<Env>()
    .on('GET', PATHS, async (c) => {
      checkRole(c, 'administrator');
      const name = c.req.param('vhost');
      const vhost = name === undefined ? undefined : found(broker.vhosts.get(name));
      const format = vhost === undefined ? 'cluster' : 'single_virtual_host';
      const pieces = render(format, await exportDefinitions(broker, vhost));
      return streamText(c, 'application/json', inChunks(pieces, new Pacer(broker.clock), STEPS_PER_ENTRY));
    })
    .on('POST', PATHS, outsideEdit, (c) => answerImport(c, broker, false, () => c.body(null, 204)));
}

/** Keyway's own import, which has a dry run and says what it made. */
export function addDefinitionsRoutes(api: KeywayApi, { broker }: HttpContext): void {
  SUBSCRIPTION_NAMES.answerOn(broker);
  const query = z.object({ 'dry-run': z.enum(['true', 'false']).default('false') });
  for (const [path, scope] of Object.entries({
    '/definitions': '',
    '/definitions/{vhost}': ' into one virtual host',
  })) {
    const route = defineRoute({
      method: 'post',
      path,
      summary: `Import definitions${scope}, all or nothing`,
      request: { query, body: json('Definitions, as GET /api/definitions gives them', z.looseObject({})) },
      responses: {
        200: json('What was made, or would be', Report),
        400: json('Nothing was imported. Each error names its place', Refusal),
      },
    });
    api.openAPIRegistry.registerPath(route);
  }
  api.post('/definitions/:vhost?', outsideEdit, (c) => {
    const dryRun = query.safeParse(c.req.query()).data?.['dry-run'];
    if (dryRun === undefined) throw badRequest('dry-run must be true or false');
    return answerImport(c, broker, dryRun === 'true', (report) => c.json(report));
  });
}

async function answerImport(
  c: Context<Env>,
  broker: Broker,
  isDryRun: boolean,
  answer: (report: ImportJson) => Response,
): Promise<Response> {
  checkRole(c, 'administrator');
  const vhost = c.req.param('vhost');
  if (vhost !== undefined) found(broker.vhosts.get(vhost));
  try {
    const document = await new Pacer(broker.clock).run(parsingDocument(await readUpload(c)));
    const options = { vhost, isDryRun, user: c.var.principal.user };
    return answer(await importDefinitions(broker, document, options, c.var.audit.actor));
  } catch (error) {
    if (!(error instanceof DefinitionsError)) throw error;
    const failure: ImportFailureJson = { error: 'bad_request', reason: error.message, errors: error.faults };
    return c.json(failure, 400);
  }
}

/** Reads the body or, if the body is a form, its part called `file`. */
async function readUpload(c: Context<Env>): Promise<Uint8Array> {
  if (!/^multipart\/form-data/i.test(c.req.header('content-type') ?? ''))
    return new Uint8Array(await c.req.arrayBuffer());
  const file = (await c.req.formData().catch(() => undefined))?.get('file') ?? undefined;
  if (file === undefined) throw badRequest("the form must have the definitions in a part called 'file'");
  return typeof file === 'string' ? Buffer.from(file) : new Uint8Array(await file.arrayBuffer());
}

/** Writes one entry on each line, so that two exports can be compared with diff. */
function* render(format: string, definitions: DefinitionsExport): Generator<string> {
  yield JSON.stringify({ ...HEADER, rabbitmq_definition_format: format }, undefined, 2).slice(
    0,
    -'\n}'.length,
  );
  for (const [section, entries] of Object.entries(definitions)) {
    yield `,\n  "${section}": [`;
    let count = 0;
    for (const entry of entries) yield `${count++ === 0 ? '' : ','}\n    ${JSON.stringify(entry)}`;
    yield count === 0 ? ']' : '\n  ]';
  }
  yield '\n}\n';
}
