import { LRUCache } from 'lru-cache';
import type { LoginEvent } from '../broker/access/logins.ts';
import type { Events } from '../broker/events/events.ts';
import type { Clock } from '../support/clock.ts';

/** HTTP logs in with every request, and the console and Prometheus ask every few seconds. */
const HTTP_VISIT_MS = 10 * 60_000;
const MOST_VISITS = 1000;

/** Makes a listener that records logins. One user's requests from one address count as one login for a while. */
export function recordingLogins(events: Events, clock: Clock): (login: LoginEvent) => void {
  const visits = new LRUCache<string, number>({ max: MOST_VISITS });
  return ({ origin: { address, door }, isRenewal, outcome, user = '', principal, cause }) => {
    if (principal !== undefined && door === 'http') {
      const visit = JSON.stringify([principal.id, principal.method, address]);
      if (clock.now() < (visits.get(visit) ?? 0)) return;
      visits.set(visit, clock.now() + HTTP_VISIT_MS);
    }
    const actor = { user, login: principal?.method, address, door };
    const operation = { action: 'login', fields: { door, renewal: isRenewal || undefined } } as const;
    events.record(actor, operation, outcome === 'accepted' ? 'ok' : 'refused', cause);
  };
}
