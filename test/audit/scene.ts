import assert from 'node:assert/strict';

/** The entries that match a query, oldest first. */
export const entriesOf = async (api, query = '') =>
  (await api.get(`/keyway/audit?limit=10000&${query}`)).entries;

export const lineOf = ({ user, action, subject, outcome, detail }) =>
  `${user} ${action} ${subject.replace(" in vhost '/'", '')} ${outcome}${detail && `: ${detail}`}`;

/** Makes a function that checks what has been recorded, logins apart, since its previous call. */
export async function following(api) {
  const changes = async () => (await entriesOf(api)).filter(({ action }) => action !== 'login');
  let seen = (await changes()).length;
  return async (...expected) => {
    const entries = (await changes()).slice(seen);
    const lines = entries.map(lineOf);
    seen += lines.length;
    assert.deepEqual(
      lines.map((line, index) => (expected[index]?.test?.(line) ? expected[index] : line)),
      expected,
    );
    return entries;
  };
}
