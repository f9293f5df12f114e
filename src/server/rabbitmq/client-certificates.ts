// RabbitMQ can require a client's certificate without taking it as a login, and the other way round.
import type { DoorName } from '../ports.ts';
import type { Entry } from './entry.ts';
import { isOn, type Translation } from './translation.ts';

/** The doors that have a port for TLS, by the prefix of the keys that set up that port. */
export type SecureDoors = ReadonlyMap<string, readonly DoorName[]>;

const COMMON_PREFIX = 'ssl_options';

export function translateClientCertificates(translation: Translation, secureDoors: SecureDoors): void {
  const { settings, given } = translation;
  const verifies = (prefix: string): boolean =>
    translation.peek(`${prefix}.verify`)?.value.toLowerCase() === 'verify_peer';
  const isLogin = translateLogin(translation, verifies(COMMON_PREFIX));
  const required: DoorName[] = [];
  let demand: Entry | undefined;
  for (const [prefix, doors] of secureDoors) {
    const option = translation.take(`${prefix}.fail_if_no_peer_cert`);
    if (!verifies(prefix)) {
      if (isOn(option) && translation.peek(`${prefix}.verify`) === undefined)
        translation.refuse(option!, `it needs ${prefix}.verify = verify_peer`);
      continue;
    }
    // Since Erlang 26, verify_peer alone requires a certificate.
    const isRequired = isOn(option) ?? true;
    if (!isRequired && !(isLogin && prefix === COMMON_PREFIX)) continue;
    const verify = translation.take(`${prefix}.verify`)!;
    translateAuthorities(translation, prefix, verify);
    if (!isRequired) continue;
    required.push(...doors);
    demand ??= option ?? verify;
  }
  translation.set('tlsClientRequired', demand, required);
  if (!isLogin && given.tlsClientCa === undefined && settings.tlsClientCa !== undefined)
    settings.tlsClientLogin = false;
}

/** Returns whether a certificate is a login, which in RabbitMQ takes the mechanism EXTERNAL or a plug-in's own key. */
function translateLogin(translation: Translation, isVerified: boolean): boolean {
  const mechanisms = translation.takeUnder('auth_mechanisms');
  const find = (name: RegExp): Entry | undefined => mechanisms.find(({ value }) => name.test(value));
  if (mechanisms.length > 0 && find(/plain$/i) === undefined)
    translation.refuse(
      mechanisms[0],
      "Keyway always takes passwords. Add PLAIN, and clear the users' passwords",
    );
  const ofPlugins = ['mqtt', 'stomp'].map((plugin) => translation.take(`${plugin}.ssl_cert_login`));
  const login = find(/^external$/i) ?? ofPlugins.find(isOn);
  const from = translation.take('ssl_cert_login_from');
  if (login === undefined || !isVerified) {
    translation.ignore(
      from ?? login,
      'a login by certificate needs EXTERNAL, and a port for TLS with verify_peer',
    );
    return false;
  }
  if (from?.value.toLowerCase() !== 'common_name')
    translation.refuse(
      from ?? login,
      "a certificate's user is its common name, so ssl_cert_login_from must be common_name",
    );
  return true;
}

function translateAuthorities(translation: Translation, prefix: string, verify: Entry): void {
  const file = translation.take(`${prefix}.cacertfile`);
  if (file === undefined && translation.given.tlsClientCa === undefined)
    translation.refuse(
      verify,
      `it needs ${prefix}.cacertfile, the authorities that sign clients' certificates`,
    );
  translation.setForAllPorts('tlsClientCa', file);
}
