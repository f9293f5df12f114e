// A file of definitions, as RabbitMQ exports it. What only Keyway has is under keys that RabbitMQ ignores.
import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import { type Job, runUnpaced } from '../../support/async/pacer.ts';
import { findingJsonFault, placeIn } from '../../support/json-fault.ts';
import { parseJsonLists } from '../../support/json-lists.ts';
import { MOST_VERSIONS, SCHEMA_TYPES } from '../topics/schemas.ts';
import { TOPIC_SETTINGS } from '../topics/settings.ts';
import { DefinitionsError, type DefinitionsFault, faultAt, faultsOfZod } from './faults.ts';
import {
  emptyListAsObject,
  flagShape,
  globalParameterShape,
  jsonShape,
  permissionShape,
  policyShape,
  queueTypeShape,
  tableShape,
  topicPermissionShape,
  userShape,
  vhostShape,
} from './shapes.ts';

export const OPERATOR_POLICY = 'operator_policy';
export const VHOST_LIMITS = 'vhost-limits';

const STEPS_PER_ENTRY = 40;

const name = z.string();
/** The export of a single virtual host has no `vhost` fields. */
const vhost = z.string().optional();
/** What AMQP can carry as a name or a routing key. */
const shortText = z
  .string()
  .refine(
    (text) => Buffer.byteLength(text) <= 255 && !/\p{Cs}/u.test(text),
    'expected at most 255 bytes of UTF-8',
  );
const declared = {
  vhost,
  name: shortText.min(1),
  durable: flagShape.default(true),
  auto_delete: flagShape.default(false),
  arguments: tableShape.default({}),
};

const topicShape = z.object({
  vhost,
  /** The name of a stream or of a partitioned topic. Empty for the settings of the whole namespace. */
  name: shortText,
  /** The stream has Pulsar's retention by default. */
  made_by_pulsar: z.boolean().optional(),
  settings: TOPIC_SETTINGS.default({}),
  /** Oldest first, since a message names its schema's version by position. */
  schemas: z
    .array(
      z.object({
        name,
        type: z.enum(SCHEMA_TYPES),
        data: z.base64(),
        properties: z.record(z.string(), z.string()).default({}),
        time: z.number().default(0),
        isDeleted: z.boolean().optional(),
      }),
    )
    .max(MOST_VERSIONS)
    .default([]),
});

const list = <Item extends z.ZodType>(item: Item): z.ZodDefault<z.ZodArray<Item>> =>
  z.array(item).default([]);

const documentShape = z.looseObject({
  users: list(userShape.extend({ name })),
  vhosts: list(vhostShape.extend({ name, metadata: z.preprocess(emptyListAsObject, vhostShape).optional() })),
  permissions: list(permissionShape.extend({ user: name, vhost })),
  topic_permissions: list(topicPermissionShape.extend({ user: name, vhost })),
  parameters: list(z.object({ vhost, component: z.string(), name, value: jsonShape })),
  global_parameters: list(globalParameterShape),
  policies: list(policyShape.extend({ vhost, name })),
  queues: list(z.object({ ...declared, type: queueTypeShape })),
  exchanges: list(
    z.object({ ...declared, name: shortText, type: z.string(), internal: flagShape.default(false) }),
  ),
  bindings: list(
    z.object({
      vhost,
      source: shortText,
      destination: shortText,
      destination_type: z.enum(['queue', 'exchange']),
      routing_key: shortText.default(''),
      arguments: tableShape.default({}),
    }),
  ),
  keyway_topics: list(topicShape),
});

export type Section = keyof typeof documentShape.shape;
export type DefinitionsDocument = z.infer<typeof documentShape>;
export type SectionEntry<Name extends Section> = DefinitionsDocument[Name][number];

export const SECTIONS = Object.keys(documentShape.shape) as Section[];

export const emptyDocument = (): DefinitionsDocument => documentShape.parse({});

export function countEntries(document: Partial<DefinitionsDocument>): number {
  return SECTIONS.reduce((count, section) => count + (document[section]?.length ?? 0), 0);
}

/** Throws `DefinitionsError` unless the bytes have the right shape. The import checks what the entries mean. */
export function parseDocument(bytes: Uint8Array): DefinitionsDocument {
  return runUnpaced(parsingDocument(bytes));
}

export function* parsingDocument(bytes: Uint8Array): Job<DefinitionsDocument> {
  const faults: DefinitionsFault[] = [];
  const check = (shape: z.ZodType, value: unknown, ...path: PropertyKey[]): unknown => {
    const { data, error } = shape.safeParse(value);
    if (error !== undefined) for (const fault of faultsOfZod(error, path)) faults.push(fault);
    return data;
  };
  const document = (check(z.looseObject({}), yield* parseJson(bytes)) ?? {}) as Record<string, unknown>;
  for (const section of SECTIONS) {
    const [shape, entries] = [documentShape.shape[section], document[section]];
    if (!Array.isArray(entries)) document[section] = check(shape, entries, section);
    else {
      for (const [index, entry] of entries.entries()) {
        entries[index] = check(shape.unwrap().element, entry, section, index);
        yield STEPS_PER_ENTRY;
      }
    }
  }
  if (faults.length > 0) throw new DefinitionsError(faults);
  return document as DefinitionsDocument;
}

function* parseJson(bytes: Uint8Array): Job<unknown> {
  try {
    return yield* parseJsonLists(bytes);
  } catch {
    throw new DefinitionsError([
      faultAt([], `the definitions are not JSON in UTF-8, ${yield* findingFault(bytes)}`),
    ]);
  }
}

function* findingFault(bytes: Uint8Array): Job<string | undefined> {
  const text = new TextDecoder().decode(bytes);
  return isUtf8(bytes)
    ? yield* findingJsonFault(text)
    : `since the bytes ${placeIn(text, text.indexOf('\uFFFD'))} are in another encoding`;
}
