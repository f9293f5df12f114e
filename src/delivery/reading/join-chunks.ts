import { type Chunk, LARGEST_JOINED_BYTES, type Message } from '../../message/message.ts';
import type { Log } from '../../storage/log/log.ts';
import { browseAmong } from './browse.ts';

/** How many offsets before its last chunk a message's first chunk may be. */
const FURTHEST_FIRST_CHUNK = 1 << 20;

/**
 * The message whose last chunk is at `offset`, if the log has all its chunks. Other producers' messages may lie between
 * the chunks, so ever longer stretches are searched. Of a chunk that was sent twice, the later copy counts.
 */
export async function joinChunks(
  log: Log,
  offset: number,
  { group, index: lastIndex }: Chunk,
): Promise<Message | undefined> {
  const kept = { next: (from: number) => log.nextKept(from) };
  for (
    let reach = Math.min(lastIndex, FURTHEST_FIRST_CHUNK);
    ;
    reach = Math.min(4 * reach + 1, FURTHEST_FIRST_CHUNK)
  ) {
    const bodies = new Map<number, Buffer>();
    let size = 0;
    let whole: Message | undefined;
    await browseAmong(log, kept, Math.max(0, offset - reach), offset + 1, (message, at) => {
      const { chunk } = message;
      if (chunk?.group !== group || chunk.index < 0 || chunk.index > lastIndex) return true;
      size += message.body.length - (bodies.get(chunk.index)?.length ?? 0);
      if (size > LARGEST_JOINED_BYTES) return false;
      bodies.set(chunk.index, Buffer.from(message.body));
      if (at === offset && bodies.size > lastIndex)
        whole = message.joined(
          Buffer.concat(Array.from({ length: bodies.size }, (_, index) => bodies.get(index)!)),
        );
      return true;
    });
    if (whole !== undefined || reach >= Math.min(offset - log.nextKept(0), FURTHEST_FIRST_CHUNK))
      return whole;
  }
}
