// From a CONNECT to a session.
import { ANONYMOUS, type Credentials } from '../../../broker/access/authenticator.ts';
import { parseAge } from '../../../broker/arguments/checks.ts';
import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import { isName } from '../../../broker/limits.ts';
import { generateName, type Session } from '../../../broker/session.ts';
import { describeError } from '../../../support/errors.ts';
import { DEFAULT_VHOST } from '../../../support/pulsar-names.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { hintFor, isHeldBack } from '../../shared/sasl.ts';
import { LARGEST_VARINT, MqttError, protocolError, Reason, Version } from '../codec/packets.ts';
import type { Properties } from '../codec/properties.ts';
import type { ConnectRequest } from '../codec/requests.ts';
import { LONGEST_CLIENT_ID, MOST_TOPIC_ALIASES, RECEIVE_MAXIMUM } from '../limits.ts';

/** The one method of enhanced authentication. Its data is a token, which an AUTH packet can renew. */
export const TOKEN_METHOD = 'OAUTH2-JWT';

/** What a client has said of itself. */
export interface Terms {
  readonly version: Version;
  readonly mechanism: 'PLAIN' | 'ANONYMOUS' | 'EXTERNAL' | typeof TOKEN_METHOD;
  readonly keepAliveSeconds: number;
  readonly receiveMaximum: number;
  readonly maximumPacketSize: number;
  readonly topicAliasMaximum: number;
}

export interface Login {
  readonly vhost: string;
  readonly credentials: Credentials;
  readonly mechanism: Terms['mechanism'];
}

/** A user name of the form `VHOST:USER` chooses the virtual host. */
export function loginOf(
  { user: name = '', password, properties }: ConnectRequest,
  connection: ClientConnection,
): Login {
  const colon = name.lastIndexOf(':');
  const [vhost, user] = [colon < 0 ? DEFAULT_VHOST : name.slice(0, colon), name.slice(colon + 1)];
  const { certificate } = connection.transport;
  if ((properties.authenticationMethod ?? properties.authenticationData) !== undefined)
    return { vhost, credentials: tokenIn(properties), mechanism: TOKEN_METHOD };
  if (!password && certificate !== undefined)
    return { vhost, credentials: { certificate }, mechanism: 'EXTERNAL' };
  if (!password && user === '') return { vhost, credentials: ANONYMOUS, mechanism: 'ANONYMOUS' };
  return { vhost, credentials: { user, password: password ?? '' }, mechanism: 'PLAIN' };
}

export function tokenIn({
  authenticationMethod: method,
  authenticationData: data,
}: Readonly<Properties>): Credentials {
  if (method === undefined) throw protocolError('there is no authentication method');
  if (method === TOKEN_METHOD) return { token: data?.toString() ?? '' };
  throw new MqttError(Reason.badAuthenticationMethod, `the only authentication method is ${TOKEN_METHOD}`);
}

export function termsOf(
  version: Version,
  { keepAliveSeconds, properties }: ConnectRequest,
  { mechanism }: Login,
): Terms {
  return {
    version,
    mechanism,
    keepAliveSeconds,
    receiveMaximum: Math.min(properties.receiveMaximum ?? RECEIVE_MAXIMUM, RECEIVE_MAXIMUM),
    maximumPacketSize: Math.min(properties.maximumPacketSize ?? LARGEST_VARINT, LARGEST_VARINT),
    topicAliasMaximum: Math.min(properties.topicAliasMaximum ?? 0, MOST_TOPIC_ALIASES),
  };
}

export function clientIdOf(version: Version, { clientId, cleanStart }: ConnectRequest): string {
  if (clientId === '' && (cleanStart || version === Version.v5)) return generateName('keyway-');
  if (isName(clientId) && Buffer.byteLength(clientId) <= LONGEST_CLIENT_ID) return clientId;
  const rule = `a client id must have 1 to ${LONGEST_CLIENT_ID} bytes and no control characters`;
  throw new MqttError(Reason.invalidClientId, rule);
}

/** Before version 5, a session that is not clean lasts for as long as the broker allows. */
export function askedExpiryOf(version: Version, { cleanStart, properties }: ConnectRequest): number {
  return version === Version.v5 ? (properties.sessionExpiry ?? 0) : cleanStart ? 0 : 0xffff_ffff;
}

export function grantedExpiry(seconds: number, { settings }: ClientConnection): number {
  return Math.min(seconds, Math.floor(parseAge(settings.mqttMaxSessionExpiry)! / 1000));
}

export function loginRefusal(refusal: unknown): MqttError {
  const reason = isHeldBack(refusal) ? Reason.serverUnavailable : Reason.badCredentials;
  return new MqttError(reason, `The login was refused. ${hintFor(refusal)}`);
}

/** Resolves with `undefined` if the connection ended before it had a session. */
export async function logIn(
  connection: ClientConnection,
  { credentials, vhost }: Login,
  clientId: string,
): Promise<Session | undefined> {
  const overLimit = (error: unknown): never => {
    throw isHeldBack(error) ? error : new MqttError(Reason.quotaExceeded, describeError(error));
  };
  await connection.logIn(credentials, loginRefusal);
  if (connection.hasBegunClosing) return undefined;
  checkUpgraded(connection.broker.cluster, 'used over MQTT');
  await connection.open(clientId).catch(overLimit);
  if (connection.hasBegunClosing) return undefined;
  const session = connection.broker.openSession(connection.principal, vhost, connection);
  session.rights.clientId = clientId;
  session.publisher.isBroadcasting = true;
  await session.admitted?.catch(overLimit);
  return session;
}
