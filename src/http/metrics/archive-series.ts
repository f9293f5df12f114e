// The archive as this node sees it. A node without an archive has none of these samples.
import type { Archive } from '../../storage/archive/archive.ts';
import type { BrokerState } from './broker-state.ts';
import { by, counter, gauge, type Series, type SeriesValue } from './series.ts';

// prettier-ignore
export const ARCHIVE_SERIES: readonly Series<BrokerState>[] = [
  gauge('keyway_archive_up', '1 while no kind of request to the archive is failing', ofArchive(({ isUp }) => isUp === undefined ? undefined : Number(isUp))),
  counter('keyway_archive_errors_total', 'Requests to the archive that failed, or that returned damage', ofArchive(({ errors }) => by('operation', errors))),
  counter('keyway_archive_uploaded_bytes_total', 'Uploaded to the archive, and verified', ofArchive(({ uploadedBytes }) => uploadedBytes)),
  counter('keyway_archive_read_bytes_total', 'Read from the archive, other than to verify an upload', ofArchive(({ readBytes }) => readBytes)),
  gauge('keyway_archive_damaged_objects', 'Objects that were found missing or damaged', ofArchive(({ damaged }) => damaged.size)),
];

function ofArchive(read: (archive: Archive) => SeriesValue): (state: BrokerState) => SeriesValue {
  return ({ broker: { storage } }) => storage.context.archive && read(storage.context.archive);
}
