import { type Chunk, LARGEST_JOINED_BYTES, type Message, MOST_UNFINISHED } from '../../message/message.ts';
import type { Log } from '../../storage/log/log.ts';
import { deriveOnce, findDerived } from '../../support/bytes/shared-bytes.ts';
import { browseKept } from './browse.ts';

/** How many offsets before its last chunk a message's first chunk may be. */
const FURTHEST_FIRST_CHUNK = 1 << 20;

/** The groups that have a first chunk in `[from, to)`. It spares the next search that would fail from reading all that again. */
interface Survey {
  readonly from: number;
  to: number;
  readonly groups: Set<string>;
}

const surveys = new WeakMap<Log, Survey>();
const joining = new Map<string, Promise<Message | undefined>>();

/** The message whose last chunk is at `offset`, if the log has all its chunks. The log's readers share one copy. */
export async function joinChunks(log: Log, offset: number, last: Chunk): Promise<Message | undefined> {
  const key = `joined ${log.serial}/${offset}`;
  const known = (findDerived(key) as Message | undefined) ?? joining.get(key);
  if (known !== undefined) return known;
  const share = (whole: Message | undefined): Message | undefined =>
    whole &&
    deriveOnce(
      key,
      () => whole,
      ({ body }) => body,
    );
  const joined = search(log, offset, last).then(share);
  joining.set(key, joined);
  return joined.finally(() => joining.delete(key));
}

/**
 * Other producers' messages may lie between the chunks, so ever longer stretches are searched. Of a chunk that was sent
 * twice, the later copy counts.
 */
async function search(log: Log, offset: number, { group, index }: Chunk): Promise<Message | undefined> {
  const lowest = Math.max(log.nextKept(0), offset - FURTHEST_FIRST_CHUNK);
  if (index < 0 || index > offset - lowest) return undefined;
  for (let reach = index; ; reach = 4 * reach + 1) {
    const survey = { from: Math.max(lowest, offset - reach), to: offset + 1, groups: new Set<string>() };
    const bodies = new Map<number, Buffer>();
    let size = 0;
    let whole: Message | undefined;
    await browseKept(log, survey.from, survey.to, (message, at) => {
      const { chunk } = message;
      addTo(survey, chunk);
      if (chunk?.group !== group || chunk.index < 0 || chunk.index > index) return true;
      size += message.body.length - (bodies.get(chunk.index)?.length ?? 0);
      if (size > LARGEST_JOINED_BYTES) return false;
      bodies.set(chunk.index, Buffer.from(message.body));
      if (at === offset && bodies.size > index)
        whole = message.joined(
          Buffer.concat(Array.from({ length: bodies.size }, (_, each) => bodies.get(each)!)),
        );
      return true;
    });
    if (bodies.has(0) || size > LARGEST_JOINED_BYTES) return whole;
    if (survey.from === lowest) return void surveys.set(log, survey);
    if (reach === index && (await isKnownToLack(log, group, lowest, offset))) return undefined;
  }
}

/** Whether the log's survey, once extended, shows that the group has no first chunk in `[from, to)`. */
async function isKnownToLack(log: Log, group: string, from: number, to: number): Promise<boolean> {
  const survey = surveys.get(log);
  if (survey === undefined || from < survey.from) return false;
  if (from > survey.from + FURTHEST_FIRST_CHUNK || survey.groups.size > MOST_UNFINISHED) {
    surveys.delete(log);
    return false;
  }
  await browseKept(log, survey.to, to, ({ chunk }) => (addTo(survey, chunk), true));
  survey.to = Math.max(survey.to, to);
  return survey.groups.size <= MOST_UNFINISHED && !survey.groups.has(group);
}

/** A survey with over `MOST_UNFINISHED` groups is incomplete. */
function addTo({ groups }: Survey, chunk: Chunk | undefined): void {
  if (chunk?.isFirst && groups.size <= MOST_UNFINISHED) groups.add(chunk.group);
}
