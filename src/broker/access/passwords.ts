import { createHash, randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';

const SCRYPT = 'keyway_password_hashing_scrypt';
const SCRYPT_COST = { N: 2 ** 15, r: 8, p: 1, maxmem: 64 << 20 };
const SCRYPT_SALT_SIZE = 16;
const RABBITMQ_SALT_SIZE = 4;

/** RabbitMQ's are a digest of the salt and the password. They are kept so that imported users can log in. */
const DIGESTS: Record<string, string> = {
  rabbit_password_hashing_sha256: 'sha256',
  rabbit_password_hashing_sha512: 'sha512',
  rabbit_password_hashing_md5: 'md5',
};

export const PASSWORD_ALGORITHMS = [SCRYPT, ...Object.keys(DIGESTS)];

export interface PasswordHash {
  readonly algorithm: string;
  /** The salt and the hash, in base64. It is empty for a user who cannot log in with a password. */
  readonly hash: string;
}

export const NO_PASSWORD: PasswordHash = { algorithm: 'rabbit_password_hashing_sha256', hash: '' };

export async function hashPassword(password: string): Promise<PasswordHash> {
  const salt = randomBytes(SCRYPT_SALT_SIZE);
  return { algorithm: SCRYPT, hash: Buffer.concat([salt, await derive(password, salt)]).toString('base64') };
}

/** For a password that everyone knows, which a slow hash would not protect. */
export function hashPublicPassword(password: string): PasswordHash {
  const salt = randomBytes(RABBITMQ_SALT_SIZE);
  return {
    algorithm: NO_PASSWORD.algorithm,
    hash: Buffer.concat([salt, digest('sha256', password, salt)]).toString('base64'),
  };
}

/** A refusal takes as long whatever the algorithm, so its timing does not tell what kind of user a name is. */
export async function isPassword(password: string, { algorithm, hash }: PasswordHash): Promise<boolean> {
  const stored = Buffer.from(hash, 'base64');
  const salt = stored.subarray(0, algorithm === SCRYPT ? SCRYPT_SALT_SIZE : RABBITMQ_SALT_SIZE);
  const expected = stored.subarray(salt.length);
  const actual =
    algorithm === SCRYPT ? await derive(password, salt) : digest(DIGESTS[algorithm], password, salt);
  const isRight = actual.length === expected.length && timingSafeEqual(actual, expected);
  if (!isRight && algorithm !== SCRYPT) await pretendToDerive();
  return isRight;
}

function digest(algorithm: string, password: string, salt: Buffer): Buffer {
  return createHash(algorithm).update(salt).update(password).digest();
}

let lastDerivation: Promise<unknown> = Promise.resolve();
let lastPretence = Promise.resolve();
/** How long the latest one took. */
let derivationMs = 100;

/** One at a time, since scrypt shares a few threads with the journals' writes and syncs. */
function derive(password: string, salt: Buffer): Promise<Buffer> {
  const run = async (): Promise<Buffer> => {
    const began = performance.now();
    const derived = await new Promise<Buffer>((resolve, reject) =>
      scrypt(password, salt, 32, SCRYPT_COST, (error, key) => (error ? reject(error) : resolve(key))),
    );
    derivationMs = performance.now() - began;
    return derived;
  };
  return (lastDerivation = lastDerivation.then(run, run));
}

/** It only waits, and in a line of its own, so that guesses at names cannot keep real users from logging in. */
function pretendToDerive(): Promise<void> {
  return (lastPretence = lastPretence.then(() => sleep(derivationMs, undefined, { ref: false })));
}
