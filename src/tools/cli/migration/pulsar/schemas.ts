import { recordOf } from '../../../../protocols/pulsar/codec/protobuf.ts';
import { ByteWriter } from '../../../../support/bytes/byte-writer.ts';
import type { Item } from '../../client/api.ts';
import { pathOf, type PulsarAdmin } from './admin.ts';

interface ListedSchema {
  readonly version: number;
  readonly type: string;
  readonly timestamp: number;
}

/** Holds the number of a version that the origin has deleted. */
const DELETED = { name: '', type: 'NONE', data: '', isDeleted: true };

/**
 * A topic's schemas as definitions have them, each at the index of its version, since messages name that number. The
 * admin API rewrites a schema as text, so the bytes come by the binary protocol.
 */
export async function readSchemas(origin: PulsarAdmin, topic: string): Promise<Item[]> {
  const path = `${pathOf(topic).replace(/^\/[^/]+/, '/schemas')}/schemas`;
  const answer = await origin.callIfFound<{ getSchemaResponses: ListedSchema[] }>('GET', path);
  if (!answer?.getSchemaResponses.length) return [];
  return origin.connected(topic, async (connection) => {
    const history: Item[] = [];
    for (const { version, type, timestamp } of answer.getSchemaResponses) {
      const request = { topic, version: new ByteWriter().u64(version).view() };
      const {
        name = '',
        data,
        properties,
      } = (await connection.request('getSchema', request, 'getSchemaAnswer')).schema!;
      history[version] = {
        name,
        type,
        data: data?.toString('base64') ?? '',
        properties: recordOf(properties),
        time: timestamp,
      };
    }
    return Array.from(history, (schema) => schema ?? DELETED);
  });
}
