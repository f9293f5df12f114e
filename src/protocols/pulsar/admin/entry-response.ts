import type { MiddlewareHandler } from 'hono';
import type { Env } from '../../../http/context.ts';
import type { Message } from '../../../message/message.ts';
import { decompress } from '../format/compression.ts';
import { entryFor } from '../format/convert.ts';
import { isChunk, type Metadata, readEntry } from '../format/entry.ts';

const PROPERTIES_HEADER = 'X-Pulsar-PROPERTY';

/** Java's admin client knows the header of properties only in its own case, which a `Response` does not keep. */
export const keepHeaderCase: MiddlewareHandler<Env> = async (c, next) => {
  await next();
  const properties = c.res.headers.get(PROPERTIES_HEADER);
  if (properties === null || c.env.relayedFor !== undefined) return;
  c.res.headers.delete(PROPERTIES_HEADER);
  c.env.outgoing.setHeader(PROPERTIES_HEADER, properties);
};

/** An entry's payload, uncompressed where that is possible, with its metadata in headers. `index` picks a message out of a batch. */
export function entryResponse(message: Message, ledger: number, offset: number, index?: number): Response {
  const entry = entryFor(message, offset, index);
  const { metadata, payloadStart } = readEntry(entry, 0, entry.length);
  const { compression = 0, uncompressedSize = 0, encryptionKeys } = metadata;
  const isOpaque = encryptionKeys.length > 0 || isChunk(metadata);
  const payload = decompress(isOpaque ? 0 : compression, entry.subarray(payloadStart), uncompressedSize);
  const headers = new Headers({ 'Content-Type': 'application/octet-stream' });
  const fields = { 'Message-ID': `${ledger}:${offset}`, ...headerFieldsOf(metadata, isOpaque) };
  for (const [name, value] of Object.entries(fields))
    if (value !== undefined) headers.set(`X-Pulsar-${name}`, String(value));
  return new Response(new Uint8Array(payload), { headers });
}

function headerFieldsOf(
  metadata: Metadata,
  isOpaque: boolean,
): Record<string, string | number | boolean | undefined> {
  const { properties, key, isKeyBase64, producerName } = metadata;
  // A header holds only printable ASCII.
  const isPlainKey = key === undefined || /^[!-~]+( +[!-~]+)*$/.test(key);
  const isEncoded = isKeyBase64 === true || !isPlainKey;
  const keyBytes = key === undefined ? undefined : Buffer.from(key, isKeyBase64 ? 'base64' : 'utf8');
  return {
    PROPERTY: asciiOf(JSON.stringify(Object.fromEntries(properties.map((each) => [each.key, each.value])))),
    'publish-time': dateOf(metadata.publishTime.toNumber()),
    'event-time': dateOf(metadata.eventTime?.toNumber()),
    'deliver-at-time': dateOf(metadata.deliverAt?.toNumber()),
    'num-batch-message': isOpaque ? undefined : metadata.batchSize,
    'null-value': metadata.isValueNull,
    'Is-Encrypted': metadata.encryptionKeys.length > 0,
    'producer-name': asciiOf(producerName),
    'sequence-id': metadata.sequenceId.toString(),
    'partition-key': isEncoded ? keyBytes?.toString('base64') : key,
    'partition-key-b64-encoded': key === undefined ? undefined : isEncoded,
    'Base64-ordering-key': metadata.orderingKey?.toString('base64'),
    'Base64-schema-version': metadata.schemaVersion?.toString('base64'),
    uuid: metadata.chunkGroup && asciiOf(metadata.chunkGroup),
    'num-chunks-from-msg': metadata.chunkCount,
    'chunk-id': metadata.chunkIndex,
  };
}

/** A producer may give a time that no date has. */
function dateOf(time = NaN): string | undefined {
  return (new Date(time).toJSON() as string | null) ?? undefined;
}

function asciiOf(text: string): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replaceAll(/[^ -~]/g, escape);
}
