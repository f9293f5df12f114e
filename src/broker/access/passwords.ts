import { createHash, randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { RefusedError } from '../../support/errors.ts';
import { IN_PROCESS } from '../../support/in-process.ts';
import { FairQueue } from './fair-queue.ts';

const SCRYPT = 'keyway_password_hashing_scrypt';
const SCRYPT_COST = { N: 2 ** 15, r: 8, p: 1, maxmem: 64 << 20 };
const SCRYPT_SALT_SIZE = 16;
const SCRYPT_KEY_SIZE = 32;
const RABBITMQ_SALT_SIZE = 4;

/** Node's thread pool also does the journals' writes and syncs, so scrypt gets at most half of it. */
const POOL_THREADS = Number(process.env.UV_THREADPOOL_SIZE) || 4;
const scryptQueue = new FairQueue(Math.max(1, Math.min(POOL_THREADS >> 1, availableParallelism(), 4)));

/** RabbitMQ's hashes are a digest of the salt and the password. They are supported so that imported users can log in. */
const DIGESTS: Record<string, string> = {
  rabbit_password_hashing_sha256: 'sha256',
  rabbit_password_hashing_sha512: 'sha512',
  rabbit_password_hashing_md5: 'md5',
};

export const PASSWORD_ALGORITHMS = [SCRYPT, ...Object.keys(DIGESTS)];

export interface PasswordHash {
  readonly algorithm: string;
  /** The salt and the hash, in base64. Empty for a user who cannot log in with a password. */
  readonly hash: string;
}

export const NO_PASSWORD: PasswordHash = { algorithm: 'rabbit_password_hashing_sha256', hash: '' };

export async function hashPassword(password: string): Promise<PasswordHash> {
  const salt = randomBytes(SCRYPT_SALT_SIZE);
  const key = await scryptQueue.run(IN_PROCESS, () => derive(password, salt));
  return { algorithm: SCRYPT, hash: Buffer.concat([salt, key]).toString('base64') };
}

/** RabbitMQ's hash: for a client that asks for that form, or a password that everyone knows and no hash would protect. */
export function hashPublicPassword(password: string): PasswordHash {
  const salt = randomBytes(RABBITMQ_SALT_SIZE);
  const hash = Buffer.concat([salt, digest('sha256', password, salt)]).toString('base64');
  return { algorithm: NO_PASSWORD.algorithm, hash };
}

export function isSlowHash({ algorithm }: PasswordHash): boolean {
  return algorithm === SCRYPT;
}

/** Throws `unavailable` if too many passwords wait. */
export function checkRoomToHash(address: string): void {
  if (!scryptQueue.hasRoomFor(address))
    throw new RefusedError('unavailable', 'too many logins waiting: try again in a few seconds');
}

/** A slow hash waits for the turn of the client's `address`. `onTurn` is called then, and may throw to cancel the check. */
export async function isPassword(
  password: string,
  stored: PasswordHash,
  address = IN_PROCESS,
  onTurn?: () => void,
): Promise<boolean> {
  const bytes = Buffer.from(stored.hash, 'base64');
  const saltSize = isSlowHash(stored) ? SCRYPT_SALT_SIZE : RABBITMQ_SALT_SIZE;
  const [salt, expected] = [bytes.subarray(0, saltSize), bytes.subarray(saltSize)];
  const actual = isSlowHash(stored)
    ? await scryptQueue.run(address, () => {
        onTurn?.();
        return derive(password, salt);
      })
    : digest(DIGESTS[stored.algorithm], password, salt);
  return actual.length === expected.length && timingSafeEqual(actual, expected);
}

function digest(algorithm: string, password: string, salt: Buffer): Buffer {
  return createHash(algorithm).update(salt).update(password).digest();
}

let latestScryptMs = 100;

async function derive(password: string, salt: Buffer): Promise<Buffer> {
  const began = performance.now();
  const derived = await new Promise<Buffer>((resolve, reject) =>
    scrypt(password, salt, SCRYPT_KEY_SIZE, SCRYPT_COST, (error, key) =>
      error ? reject(error) : resolve(key),
    ),
  );
  latestScryptMs = performance.now() - began;
  return derived;
}

const pretenceQueue = new FairQueue(scryptQueue.concurrency);

/** Takes as long as scrypt, but only sleeps, in a queue of its own, so that guesses at user names hold up no real user. */
export function pretendToHash(address: string): Promise<void> {
  return pretenceQueue.run(address, () => sleep(latestScryptMs, undefined, { ref: false }));
}
