// A certificate authority for tests. Node can read X.509 but not write it, so this writes the little DER that is needed.
import { generateKeyPairSync, randomBytes, sign, X509Certificate } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

function der(tag, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const { length } = body;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 255];
  return Buffer.concat([Buffer.from([tag, ...size]), body]);
}

const sequence = (...parts) => der(0x30, ...parts);
const oid = (hex) => der(0x06, Buffer.from(hex, 'hex'));
const extension = (id, value) => sequence(oid(id), der(0x04, value));
const time = (date) => der(0x17, new Date(date).toISOString().replaceAll(/^..|[-:T]|\.\d+/g, ''));
const nameOf = (commonNames) =>
  sequence(
    der(0x31, sequence(oid('55040a'), der(0x0c, 'Tests'))),
    ...commonNames.map((name) => der(0x31, sequence(oid('550403'), der(0x0c, name)))),
  );

const ECDSA_WITH_SHA256 = sequence(oid('2a8648ce3d040302'));
const IS_AUTHORITY = extension('551d13', sequence(der(0x01, [255])));
const FOR_LOOPBACK = extension('551d11', sequence(der(0x82, 'localhost'), der(0x87, [127, 0, 0, 1])));
const FOR_SERVERS_ONLY = extension('551d25', sequence(oid('2b06010505070301')));

/** `{ cert, key }` in PEM, signed by `issuer` or else by itself. `names` is one common name or a list. */
export function certify(
  names,
  { issuer, isAuthority, isServerOnly, from = '2020-01-01', to = '2049-01-01' } = {},
) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const own = { subject: nameOf([names].flat()), key: privateKey.export({ type: 'pkcs8', format: 'pem' }) };
  const extensions = [isAuthority ? IS_AUTHORITY : FOR_LOOPBACK, ...(isServerOnly ? [FOR_SERVERS_ONLY] : [])];
  const signed = sequence(
    der(0xa0, der(0x02, [2])),
    der(0x02, [1], randomBytes(8)),
    ECDSA_WITH_SHA256,
    (issuer ?? own).subject,
    sequence(time(from), time(to)),
    own.subject,
    publicKey.export({ type: 'spki', format: 'der' }),
    der(0xa3, sequence(...extensions)),
  );
  const signature = der(0x03, [0], sign('sha256', signed, (issuer ?? own).key));
  return { ...own, cert: String(new X509Certificate(sequence(signed, ECDSA_WITH_SHA256, signature))) };
}

export function newAuthority(name = 'Test authority', issuer) {
  const own = certify(name, { issuer, isAuthority: true });
  return { ...own, issue: (names, options) => certify(names, { ...options, issuer: own }) };
}

/** Writes a server's certificate and the clients' authority to a new folder, and returns the settings that name them. */
export function tlsSettings(t, authority, { cert, key } = authority.issue('localhost')) {
  const folder = mkdtempSync(join(tmpdir(), 'keyway-tls-'));
  t.after(() => rmSync(folder, { recursive: true }));
  const write = (name, text) => (writeFileSync(join(folder, name), text), join(folder, name));
  return {
    tlsCert: write('tls.crt', cert),
    tlsKey: write('tls.key', key),
    tlsClientCa: write('ca.crt', authority.cert),
  };
}
