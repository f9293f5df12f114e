// Certificates and keys, from PEM files as people save them. No error here repeats a key.
import { createPrivateKey, createPublicKey, type KeyObject, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { describeError, UsageError } from '../support/errors.ts';

/** A file's name as the user gave it, and its contents. */
export interface PemFile {
  readonly path: string;
  readonly text: string;
}

/** OpenSSL would stop in silence at a damaged certificate, and use those before it. */
export function parseCertificates(file: PemFile): X509Certificate[] {
  return blocksOf(file, 'CERTIFICATE').map((block, index) => {
    try {
      return new X509Certificate(block);
    } catch (error) {
      throw new Error(`certificate ${index + 1} in ${file.path} is damaged`, { cause: error });
    }
  });
}

/** The certificates in the file that a setting names, for the `ca` of a connection that the broker makes. */
export function readAuthorities(setting: string, path: string): string {
  try {
    return parseCertificates({ path, text: readFileSync(path, 'utf8') }).join('');
  } catch (error) {
    throw new UsageError(`cannot use the ${setting}: ${describeError(error)}`, { cause: error });
  }
}

export function parsePrivateKey(file: PemFile): KeyObject {
  const [block] = blocksOf(file, 'PRIVATE KEY');
  if (block.includes('ENCRYPTED')) throw new Error(`the key in ${file.path} has a passphrase, and must not`);
  try {
    return createPrivateKey(block);
  } catch (error) {
    throw new Error(`the key in ${file.path} is damaged: ${describeError(error)}`, { cause: error });
  }
}

/** A certificate or a private key has a public key too. */
export function parsePublicKey(file: PemFile): KeyObject {
  const blocks = blocksOf(file, '');
  try {
    return createPublicKey(blocks.join(''));
  } catch (error) {
    throw new Error(`the key in ${file.path} is damaged: ${describeError(error)}`, { cause: error });
  }
}

/** The blocks whose names end with `label`. Skips the text between blocks, and any indentation, blank lines and byte-order marks within. */
function blocksOf({ path, text }: PemFile, label: string): string[] {
  const begun = text.split(/(?=-----BEGIN )/).map((part) => /^-----BEGIN ([A-Z\d ]+)-----([^]*)/.exec(part));
  const blocks = begun.flatMap((match) => {
    if (!match?.[1].endsWith(label)) return [];
    const [, name, rest] = match;
    const end = rest.indexOf(`-----END ${name}-----`);
    if (end < 0) throw new Error(`${path} is cut short: it has BEGIN ${name} with no END`);
    const lines = rest.slice(0, end).split(/\s+/).filter(Boolean);
    return [`-----BEGIN ${name}-----`, ...lines, `-----END ${name}-----`, ''].join('\n');
  });
  if (blocks.length > 0) return blocks;
  if (text.trim() === '') throw new Error(`${path} is empty`);
  throw new Error(`${path} has no line -----BEGIN ${label}-----: it must be PEM, saved as ASCII or UTF-8`);
}
