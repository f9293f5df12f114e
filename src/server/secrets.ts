// The settings that name keys and passwords. No error here repeats a secret.
import { createPublicKey, createSecretKey, type KeyObject } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { BrokerConfig } from '../broker/broker.ts';
import { describeError, UsageError } from '../support/errors.ts';
import type { Settings } from './settings.ts';

export function readAccessSettings(
  settings: Settings,
): Pick<BrokerConfig, 'firstAdministrator' | 'tokenIssuer'> {
  const { adminUser: name, adminPassword: password, tokenKey, tokenAudience: audience } = settings;
  if ((name === undefined) !== (password === undefined))
    throw new UsageError('admin-user and admin-password must be given together');
  if (audience !== undefined && tokenKey === undefined)
    throw new UsageError('token-audience needs token-key');
  return {
    firstAdministrator: name === undefined || password === undefined ? undefined : { name, password },
    tokenIssuer: tokenKey === undefined ? undefined : { key: readTokenKey(tokenKey), audience },
  };
}

/** Pulsar's tools write a public key in DER. Mistaken for a shared secret, a public key would let anyone sign tokens. */
function readTokenKey(path: string): KeyObject {
  const key = read('token-key', path);
  const isPem = key.includes('-----BEGIN');
  try {
    return createPublicKey(isPem ? key : { key, format: 'der', type: 'spki' });
  } catch (error) {
    if (!isPem) return createSecretKey(key);
    throw new UsageError(`cannot use ${path} as the token-key: ${describeError(error)}`, { cause: error });
  }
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
