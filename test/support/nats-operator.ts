// A NATS operator with one account and one user, as `nsc` would make them.
import { nkeys } from '@nats-io/transport-node';

const UNLIMITED = { subs: -1, data: -1, payload: -1 };
const ACCOUNT_LIMITS = { ...UNLIMITED, conn: -1, wildcards: true };
const JETSTREAM_LIMITS = { disk_storage: -1, streams: -1 };

const base64url = (bytes) => Buffer.from(bytes).toString('base64url');

function token(issuer, subject, nats) {
  const signed = [
    { typ: 'JWT', alg: 'ed25519-nkey' },
    { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } },
  ]
    .map((part) => base64url(JSON.stringify(part)))
    .join('.');
  return `${signed}.${base64url(issuer.sign(Buffer.from(signed)))}`;
}

/** Gives the servers' settings, and the text of a credentials file whose user may use only those subjects. */
export function natsOperator(subjects) {
  const [operator, user] = [nkeys.createOperator(), nkeys.createUser()];
  const [system, account] = [nkeys.createAccount(), nkeys.createAccount()];
  const preload = (keys, limits) => [keys.getPublicKey(), token(operator, keys, { type: 'account', limits })];
  const allowed = { allow: subjects };
  const section = (title, text) => `-----BEGIN ${title}-----\n${text}\n------END ${title}------\n`;
  return {
    natsSettings: {
      operator: token(operator, operator, { type: 'operator' }),
      system_account: system.getPublicKey(),
      resolver: 'MEMORY',
      resolver_preload: Object.fromEntries([
        preload(system, ACCOUNT_LIMITS),
        preload(account, { ...ACCOUNT_LIMITS, ...JETSTREAM_LIMITS }),
      ]),
    },
    credentials: [
      section(
        'NATS USER JWT',
        token(account, user, { type: 'user', ...UNLIMITED, pub: allowed, sub: allowed }),
      ),
      section('USER NKEY SEED', Buffer.from(user.getSeed())),
    ].join('\n'),
  };
}
