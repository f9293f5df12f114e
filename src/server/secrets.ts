// The settings that name keys. No error here repeats a secret.
import { createPublicKey, createSecretKey, type KeyObject, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { BrokerConfig } from '../broker/broker.ts';
import { describeError, UsageError } from '../support/errors.ts';
import { parsePublicKey } from './pem.ts';
import type { Settings } from './settings.ts';

const DER_READERS = [
  (key: Buffer) => createPublicKey({ key, format: 'der', type: 'spki' }),
  (key: Buffer) => createPublicKey({ key, format: 'der', type: 'pkcs1' }),
  (certificate: Buffer) => new X509Certificate(certificate).publicKey,
];
/** What gives away a public key in a form that is not read: PEM in UTF-16 or with damaged dashes, a JWK, or SSH's. */
const OTHER_KEY_FORM = /BEGIN [A-Z\d ]*(KEY|CERTIFICATE)|"kty"|(ssh|ecdsa)-\S+ AAAA/;

export function readTokenIssuer({
  tokenKey,
  tokenAudience: audience,
}: Settings): BrokerConfig['tokenIssuer'] {
  if (audience !== undefined && tokenKey === undefined)
    throw new UsageError('token-audience needs token-key');
  return tokenKey === undefined ? undefined : { key: readTokenKey(tokenKey), audience };
}

/** Mistaken for a shared secret, a public key would let anyone sign tokens. */
function readTokenKey(path: string): KeyObject {
  const bytes = read('token-key', path);
  try {
    if (bytes.includes('-----BEGIN')) return parsePublicKey({ path, text: bytes.toString() });
    const text = bytes.toString().replaceAll(/[^ -~]/g, '');
    if (OTHER_KEY_FORM.test(text))
      throw new Error(`${path} has a key in another form: it must be PEM, saved as ASCII or UTF-8, or DER`);
    // Pulsar's tools write DER, and providers show DER in base64.
    return publicKeyInDer(bytes) ?? publicKeyInDer(Buffer.from(text, 'base64')) ?? createSecretKey(bytes);
  } catch (error) {
    throw new UsageError(`cannot use the token-key: ${describeError(error)}`, { cause: error });
  }
}

function publicKeyInDer(bytes: Buffer): KeyObject | undefined {
  for (const readDer of DER_READERS) {
    try {
      return readDer(bytes);
    } catch {
      // The bytes are of another kind.
    }
  }
  return undefined;
}

function read(setting: string, path: string): Buffer {
  try {
    const contents = readFileSync(path);
    if (contents.length === 0) throw new Error('it is empty');
    return contents;
  } catch (error) {
    throw new UsageError(`cannot read ${path}, the ${setting}: ${describeError(error)}`, { cause: error });
  }
}
