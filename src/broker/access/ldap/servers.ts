import { createSecureContext, type SecureContext } from 'node:tls';
import type { Client } from 'ldapts';
import type { Clock } from '../../../support/clock.ts';
import { describeError, DirectoryError } from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import { withConnection } from './connection.ts';

/** For all that one login asks of one server, from the connect on. */
export const ANSWER_WITHIN_MS = 5000;
/** A server that has failed is left alone for this long, so that logins do not each wait for it. */
export const RETRY_AFTER_MS = 10_000;

interface Server {
  readonly url: URL;
  /** Undefined while the server is thought to work. */
  retryAt: number | undefined;
}

/** The servers of one directory, in order of preference. */
export class Servers {
  readonly #servers: readonly Server[];
  readonly #secureContext: SecureContext;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #running = new Set<AbortController>();
  #isClosed = false;

  constructor(urls: readonly string[], ca: string | undefined, clock: Clock, logger: Logger) {
    this.#servers = urls.map((url) => ({ url: new URL(url), retryAt: undefined }));
    this.#secureContext = createSecureContext({ ca });
    this.#clock = clock;
    this.#logger = logger;
  }

  /** Runs `work` on each server in turn, until the work does not reject. */
  async ask<Result>(work: (client: Client) => Promise<Result>): Promise<Result> {
    for (const server of this.#servers) {
      const { url, retryAt } = server;
      if (this.#isClosed || this.#clock.now() < (retryAt ?? 0)) continue;
      // One login finds out whether the server is back, and the others do not wait with it.
      if (retryAt !== undefined) server.retryAt = this.#clock.now() + RETRY_AFTER_MS;
      try {
        const result = await this.#run(url, work);
        if (server.retryAt !== undefined)
          this.#logger.info({ server: url.href }, 'an LDAP server works again');
        server.retryAt = undefined;
        return result;
      } catch (error) {
        if (!this.#isClosed && (retryAt !== undefined || server.retryAt === undefined))
          this.#logger.error({ server: url.href, cause: causeOf(error) }, 'cannot use an LDAP server');
        server.retryAt = this.#clock.now() + RETRY_AFTER_MS;
      }
    }
    throw new DirectoryError('the LDAP directory is unavailable');
  }

  close(): void {
    this.#isClosed = true;
    for (const running of this.#running) running.abort();
  }

  async #run<Result>(url: URL, work: (client: Client) => Promise<Result>): Promise<Result> {
    const running = new AbortController();
    const cancelTimer = this.#clock.after(ANSWER_WITHIN_MS, () =>
      running.abort(new Error(`it did not answer within ${ANSWER_WITHIN_MS / 1000} seconds`)),
    );
    this.#running.add(running);
    try {
      return await withConnection(url, this.#secureContext, running.signal, work);
    } finally {
      cancelTimer();
      this.#running.delete(running);
    }
  }
}

/** A name with several addresses fails with an error for each address, and no message of its own. */
function causeOf(error: unknown): string {
  return error instanceof AggregateError ? error.errors.map(describeError).join('; ') : describeError(error);
}
