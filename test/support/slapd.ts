// A real OpenLDAP server on loopback, with ldaps and StartTLS, which ends with the test.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { until } from './amqp.ts';
import { newAuthority, tlsSettings } from './authority.ts';

export const BASE = 'dc=example,dc=com';
export const READER = { ldapBindDn: `cn=reader,${BASE}`, ldapBindPassword: 'secret-of-reader' };

const inHex = (text) => Buffer.from(text).toString('hex').replaceAll(/../g, '\\$&');
export const userDn = (name) => `uid=${inHex(name)},ou=people,${BASE}`;
export const groupDn = (name) => `cn=${name},ou=groups,${BASE}`;

/** An entry in LDIF. Base64 lets a value be any text. */
export function entry(dn, attributes) {
  const lines = Object.entries({ dn, ...attributes }).flatMap(([name, values]) =>
    [values].flat().map((value) => `${name}:: ${Buffer.from(value).toString('base64')}\n`),
  );
  return `${lines.join('')}\n`;
}

export const person = (uid, more) =>
  entry(userDn(uid), {
    objectClass: 'inetOrgPerson',
    uid,
    cn: uid,
    sn: uid,
    userPassword: `secret-of-${uid}`,
    ...more,
  });

export const group = (cn, names) =>
  entry(groupDn(cn), { objectClass: 'groupOfNames', cn, member: names.map(userDn) });

async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** `settings` point a broker at the server, and lack only `ldapGroups`. */
export async function startSlapd(t, entries) {
  const { tlsCert, tlsKey, tlsClientCa: ldapCa } = tlsSettings(t, newAuthority('LDAP authority'));
  const folder = dirname(tlsCert);
  const config = join(folder, 'slapd.conf');
  const lines = [
    ...['core', 'cosine', 'inetorgperson', 'nis'].map((name) => `include /etc/ldap/schema/${name}.schema`),
    'modulepath /usr/lib/ldap',
    'moduleload back_mdb',
    `TLSCertificateFile ${tlsCert}`,
    `TLSCertificateKeyFile ${tlsKey}`,
    // As Active Directory does, the server takes a DN with an empty password for an anonymous bind.
    'allow bind_anon_dn',
    'database mdb',
    'dbnosync',
    `suffix ${BASE}`,
    `directory ${folder}`,
    `rootdn ${READER.ldapBindDn}`,
    `rootpw ${READER.ldapBindPassword}`,
    'security tls=1',
    'access to attrs=userPassword by anonymous auth',
    'access to * by * read',
  ];
  writeFileSync(config, `${lines.join('\n')}\n`);
  const top = [
    entry(BASE, { objectClass: 'domain', dc: 'example' }),
    ...['people', 'groups'].map((ou) => entry(`ou=${ou},${BASE}`, { objectClass: 'organizationalUnit', ou })),
  ];
  execFileSync('/usr/sbin/slapadd', ['-q', '-f', config], { input: [...top, ...entries].join('') });
  const [plain, secure] = await freePorts(2);
  const [startTlsUrl, url] = [`ldap://127.0.0.1:${plain}`, `ldaps://127.0.0.1:${secure}`];
  let log = '';
  const slapd = spawn('/usr/sbin/slapd', ['-f', config, '-h', `${startTlsUrl} ${url}`, '-d', 'none']);
  t.after(() => slapd.kill('SIGKILL'));
  slapd.stderr.on('data', (text) => (log += text));
  await until(() => log.includes('slapd starting') || slapd.exitCode !== null);
  if (slapd.exitCode !== null) throw new Error(`slapd did not start: ${log}`);
  return {
    url,
    startTlsUrl,
    settings: { ldapUrl: [url], ldapCa, ldapBase: BASE, ...READER },
  };
}
