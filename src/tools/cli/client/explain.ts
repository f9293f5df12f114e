import type { VhostJson } from '../../../http/answers.ts';
import { type ApiClient, type ApiError, route } from './api.ts';

/** A command's arguments by their names, and the vhost that it works in. */
type Names = Readonly<Record<string, string | undefined> & { vhost: string }>;

/** Rewords a refusal so that it says what to do next. */
export async function explain(error: ApiError, api: ApiClient, names: Names): Promise<string> {
  const { base, user, certificate, authorization } = api.endpoint;
  const isByCertificate = certificate !== undefined && authorization === '';
  if (error.isLoginRefused && isByCertificate)
    return `${base} did not take the client certificate as a login. Its log says why. A user and password go in --url or KEYWAY_URL`;
  if (error.isLoginRefused && user === undefined)
    return `${base} refused the token in KEYWAY_TOKEN. Make another with 'keyway create_token'`;
  if (error.isLoginRefused) {
    const note = user === 'guest' ? " (guest works only from the broker's own machine)" : '';
    return `${base} refused the login of '${user}'${note}. Give a user and password in --url or KEYWAY_URL, as in http://USER:PASSWORD@HOST:15672`;
  }
  if (error.status === 401) {
    const remedy = await remedyFor(error, api);
    return `'${user ?? (isByCertificate ? 'the certificate' : 'the token')}' may not do this: ${error.message.replace(/\.$/, '')}. ${remedy}`;
  }
  if (error.status !== 404 && error.body.missing === undefined) return error.message;
  const missing = await findMissing(error, api, names).catch(() => undefined);
  if (missing !== undefined || error.body.error !== 'Object Not Found') return missing ?? error.message;
  return `${base} has nothing at ${decodeURIComponent(error.route)}. Check the names, and the vhost that -p gives`;
}

async function remedyFor(error: ApiError, api: ApiClient): Promise<string> {
  const self = await api.get<{ is_internal_user: boolean }>('/whoami').catch(() => undefined);
  if (self?.is_internal_user === false) return 'The rights of an OAuth 2 or LDAP user come from its scopes';
  const command = error.body.required_tag === undefined ? 'set_permissions' : 'set_user_tags';
  return `An administrator can allow it with 'keyway ${command}'`;
}

/** RabbitMQ's API says only "Not Found", so each thing that the request named is looked up in turn. */
async function findMissing(error: ApiError, api: ApiClient, names: Names): Promise<string | undefined> {
  const { vhost, user, exchange, stream, queue = stream } = names;
  const isNamed = (name: string | undefined): name is string =>
    name !== undefined && error.route.split(/[/?]/).includes(encodeURIComponent(name));
  if (isNamed(vhost)) {
    const vhosts = await api.get<Pick<VhostJson, 'name'>[]>('/vhosts?columns=name');
    if (!vhosts.some(({ name }) => name === vhost))
      return `there is no vhost '${vhost}'. See 'keyway list_vhosts', or make it with 'keyway add_vhost'`;
  }
  if (isNamed(user) && !(await api.find(route`/users/${user}`)))
    return `there is no user '${user}'. See 'keyway list_users', or make it with 'keyway add_user'`;
  for (const [kind, name] of Object.entries({ queue, exchange })) {
    if (isNamed(name) && !(await api.find(route`/${kind}s/${vhost}/${name}?columns=name`)))
      return `there is no ${kind} '${name}' in vhost '${vhost}'. See 'keyway list_${kind}s', or choose another vhost with -p`;
  }
  return undefined;
}
