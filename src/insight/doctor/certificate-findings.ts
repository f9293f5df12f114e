import type { CertificateStatus } from '../../broker/listeners.ts';
import { type Finding, quote } from './finding.ts';

/** This node's certificates that are near their end, and new certificates that it has refused. */
export function findInCertificates(node: string, all: readonly CertificateStatus[], now: number): Finding[] {
  return all.flatMap(({ setting, path, expiresAt, isExpiring, refusal }): Finding[] => {
    if (!isExpiring && refusal === undefined) return [];
    const expiry = `${now > expiresAt ? 'expired' : 'expires'} at ${new Date(expiresAt).toISOString()}`;
    const detail =
      refusal === undefined
        ? `Its ${setting} ${expiry}. Replace the file, which needs no restart.`
        : `Its new ${setting} cannot be used: ${refusal}. The old one stays in use, and ${expiry}.`;
    const fix = `openssl x509 -noout -subject -dates -in ${quote(path)}`;
    return [{ kind: 'certificate', subject: node, subjectKind: 'node', detail, fix }];
  });
}
