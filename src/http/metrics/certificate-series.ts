// A node without TLS has none of these samples.
import type { CertificateStatus } from '../../broker/listeners.ts';
import type { BrokerState } from './broker-state.ts';
import { by, gauge, type Series, type SeriesValue } from './series.ts';

// prettier-ignore
export const CERTIFICATE_SERIES: readonly Series<BrokerState>[] = [
  gauge('keyway_certificate_expiry_timestamp_seconds', 'When the certificates in use expire', bySetting(({ expiresAt }) => expiresAt / 1000)),
  gauge('keyway_certificate_refused', '1 while the files on disk cannot be used, and older certificates stay in use', bySetting(({ refusal }) => Number(refusal !== undefined))),
];

function bySetting(read: (status: CertificateStatus) => number): (state: BrokerState) => SeriesValue {
  return ({ broker }) =>
    by('setting', Object.fromEntries(broker.certificates.map((each) => [each.setting, read(each)])));
}
