import type { X509Certificate } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { CertificateStatus } from '../broker/listeners.ts';
import { type Clock, wallTime } from '../support/clock.ts';
import { describeError, UsageError } from '../support/errors.ts';
import { type Logger, withFields } from '../support/logger.ts';
import type { PemFile } from './pem.ts';

const DAY_MS = 86_400_000;
/** Automatic renewal comes well before the last tenth of a certificate's life, however short that life is. */
const EXPIRING_SHARE = 0.1;
const LONGEST_NOTICE_MS = 30 * DAY_MS;

/** What some files mean for TLS. */
export interface TlsPart {
  readonly options: SecureContextOptions;
  /** The certificate whose dates decide whether the part works. */
  readonly dated: X509Certificate;
}

/** The files, or why they cannot be read. */
type Reading = PemFile[] | string;

/** Files that must change together, such as a certificate and its key, and the last good contents that they had. */
export class CertificateFiles implements CertificateStatus {
  readonly setting: CertificateStatus['setting'];
  readonly path: string;
  part!: TlsPart;
  refusal: string | undefined;
  readonly #paths: readonly string[];
  readonly #parse: (files: PemFile[]) => TlsPart;
  readonly #clock: Clock;
  readonly #logger: Logger;
  /** A pipe, such as a shell's `<(...)`, can be read only once. */
  readonly #pipes = new Map<string, PemFile>();
  #inUse!: Reading;
  #lastRead!: Reading;
  #warnedAt = -Infinity;

  /** `parse` throws if the files are bad. */
  constructor(
    setting: CertificateStatus['setting'],
    paths: readonly string[],
    parse: (files: PemFile[]) => TlsPart,
    { clock, logger }: { readonly clock: Clock; readonly logger: Logger },
  ) {
    this.setting = setting;
    // A host program may change its working directory later.
    this.#paths = paths.map((path) => resolve(path));
    [this.path] = this.#paths;
    this.#parse = parse;
    this.#clock = clock;
    this.#logger = withFields(logger, { setting, file: this.path });
  }

  get expiresAt(): number {
    return Date.parse(this.part.dated.validTo);
  }

  get isExpiring(): boolean {
    const life = this.expiresAt - Date.parse(this.part.dated.validFrom);
    return wallTime(this.#clock) >= this.expiresAt - Math.min(EXPIRING_SHARE * life, LONGEST_NOTICE_MS);
  }

  /** An expired certificate does not stop the start, since the other ports and the links are still of use. */
  async load(): Promise<void> {
    this.#inUse = this.#lastRead = await this.#read();
    try {
      this.part = this.#partOf(this.#inUse);
    } catch (error) {
      throw new UsageError(`cannot use the ${this.setting}: ${describeError(error)}`, { cause: error });
    }
    this.#warnOfExpiry();
  }

  /**
   * Returns whether `part` has changed. Files are judged only when two reviews in a row find them the same, so a file
   * that is half written, or a key that has come before its certificate, is neither used nor reported.
   */
  async review(): Promise<boolean> {
    const [{ part }, before] = [this, this.#lastRead];
    this.#lastRead = await this.#read();
    if (isDeepStrictEqual(this.#lastRead, this.#inUse)) this.refusal = undefined;
    else if (isDeepStrictEqual(this.#lastRead, before)) this.#renew(this.#lastRead);
    this.#warnOfExpiry();
    return this.part !== part;
  }

  #renew(reading: Reading): void {
    try {
      const part = this.#partOf(reading);
      const { validFrom, validTo } = part.dated;
      const now = wallTime(this.#clock);
      if (now < Date.parse(validFrom)) throw new Error(`the certificate is not valid until ${validFrom}`);
      if (now > Date.parse(validTo)) throw new Error(`the certificate expired on ${validTo}`);
      [this.part, this.#inUse, this.refusal, this.#warnedAt] = [part, reading, undefined, -Infinity];
      this.#logger.info({ expires: new Date(this.expiresAt) }, 'reloaded certificates');
    } catch (error) {
      const cause = describeError(error);
      if (cause !== this.refusal)
        this.#logger.error({ cause }, 'cannot use the new certificates, so the old stay');
      this.refusal = cause;
    }
  }

  #partOf(reading: Reading): TlsPart {
    if (typeof reading === 'string') throw new Error(reading);
    return this.#parse(reading);
  }

  /** Reading by path sees through a swapped symbolic link, and works on any file system, as `fs.watch` would not. */
  async #read(): Promise<Reading> {
    const files: PemFile[] = [];
    for (const path of this.#paths) {
      try {
        const file = this.#pipes.get(path) ?? { path, text: await readFile(path, 'utf8') };
        if (!(await stat(path)).isFile()) this.#pipes.set(path, file);
        files.push(file);
      } catch (error) {
        return `cannot read ${path}: ${describeError(error)}`;
      }
    }
    return files;
  }

  #warnOfExpiry(): void {
    const now = this.#clock.now();
    if (!this.isExpiring || now < this.#warnedAt + DAY_MS) return;
    this.#warnedAt = now;
    const verb = wallTime(this.#clock) > this.expiresAt ? 'has expired' : 'expires soon';
    this.#logger.warn({ expires: new Date(this.expiresAt) }, `a certificate ${verb}`);
  }
}
