import { execFileSync } from 'node:child_process';
import { join } from 'node:path';

export const KEY_PASSWORD = 'not-a-secret';

/** Makes an authority, and from it a certificate for loopback and one for the user `guest`, whose key has a password. */
export function makeCertificates(folder) {
  const make = (name, subject, ...flags) => {
    const [cert, key] = [join(folder, `${name}.pem`), join(folder, `${name}-key.pem`)];
    const request = ['req', '-x509', '-newkey', 'rsa:2048', '-subj', `/CN=${subject}`];
    execFileSync('openssl', [...request, '-out', cert, '-keyout', key, ...flags], { stdio: 'pipe' });
    return { cert, key };
  };
  const authority = make('authority', 'authority', '-noenc');
  const signed = ['-CA', authority.cert, '-CAkey', authority.key, '-addext', 'basicConstraints=CA:FALSE'];
  return {
    authority,
    server: make('server', 'localhost', ...signed, '-noenc', '-addext', 'subjectAltName=IP:127.0.0.1'),
    client: make('client', 'guest', ...signed, '-passout', `pass:${KEY_PASSWORD}`),
  };
}
