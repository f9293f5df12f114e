// What is wrong with the archive as this node sees it, and with the streams that rely on the archive.
import type { Queue } from '../../broker/queues/queue.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import type { Archive, ArchiveOperation } from '../../storage/archive/archive.ts';
import { counted } from '../../support/counted.ts';
import { command, type Finding, type HostName } from './finding.ts';

const BEHIND_MS = 60_000;

const CONSEQUENCES: Record<ArchiveOperation, string> = {
  upload: 'Uploads fail, so streams grow past their local limits',
  read: 'Reads fail, so archived messages cannot be delivered',
  delete: 'Deletions fail, so unwanted objects stay',
  probe: 'Listing the bucket fails',
};

const listSizes = (vhost: HostName): string =>
  command(vhost, 'list_queues', ['name', 'local_bytes', 'archived_bytes']);

const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;

export function findArchiveFaults(vhost: HostName, node: string, archive: Archive | undefined): Finding[] {
  if (archive === undefined || archive.faults.length === 0) return [];
  const faults = archive.faults.map(({ operation, cause }) => `${CONSEQUENCES[operation]}: ${cause}.`);
  const detail = `The archive ${archive.url} fails on this node. ${faults.join(' ')} Nothing local is dropped until it is uploaded.`;
  return [{ kind: 'archive', subject: node, subjectKind: 'node', detail, fix: listSizes(vhost) }];
}

export function findInArchivedStream(
  vhost: HostName,
  { log, settings }: Queue,
  now: number,
): Pick<Finding, 'kind' | 'detail' | 'fix'>[] {
  const { archive } = log.store.context;
  const { localBytes, waitingBytes, waitingSince, borrowedBytes } = archiveUsageOf(log);
  const details: Partial<Record<Finding['kind'], string>> = {};
  if (archive === undefined) {
    if (localBytes < log.index.bytes)
      details['no-archive'] =
        `${mebibytes(log.index.bytes - localBytes)} of its messages are only in the archive, and cannot be read. Start this node with --archive again.`;
    else if (settings.has('x-local-max-bytes') || settings.has('x-local-max-age'))
      details['no-archive'] =
        'Its local limits have no effect, since this node was started without --archive.';
  } else if (archive.damaged.size > 0) {
    const keys = log.index.parts
      .flatMap(({ segment }) => (segment.archived === undefined ? [] : segment.archiveKey))
      .filter((key) => archive.damaged.has(key));
    if (keys.length > 0)
      details['archive-damage'] =
        `It has ${counted(keys.length, 'damaged object')} in the archive, such as ${archive.url}/${keys[0]}: ${archive.damaged.get(keys[0])!.cause}. Restore the object from a copy or an earlier version.`;
  }
  if (archive !== undefined && now - waitingSince >= BEHIND_MS)
    details['archive-behind'] =
      `Uploads to the archive are falling behind: ${mebibytes(waitingBytes)} have waited for up to ${counted(Math.floor((now - waitingSince) / 60_000), 'minute')}, and stay local meanwhile. The store is slow or failing.`;
  if (borrowedBytes > 0)
    details['archive-borrowed'] =
      `${mebibytes(borrowedBytes)} of its messages are in objects of the broker that this broker is a copy of. They can be read here until the original deletes them, and are never deleted from here.`;
  return Object.entries(details).map(([kind, detail]) => ({
    kind: kind as Finding['kind'],
    detail,
    fix: listSizes(vhost),
  }));
}
