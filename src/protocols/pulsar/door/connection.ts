import { ANONYMOUS, type Credentials } from '../../../broker/access/authenticator.ts';
import type { ConnectionDetails } from '../../../broker/connections.ts';
import { getU32 } from '../../../support/bytes/bytes.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import { VERSION } from '../../../support/version.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import { type CommandBody, type Command, decodeCommand, encodeCommand } from '../codec/commands.ts';
import { Client, sendCommand, UNASKED } from './client.ts';
import { Commands } from './commands.ts';
import { errorFieldsOf, PulsarError, ServerError, unsupported } from './errors.ts';

const NEWEST_PROTOCOL = 21;
/** Has room for the largest schema. It is no larger, since a list of ids takes fifty times its size once decoded. */
const LARGEST_COMMAND = 2 << 20;
/** What clients allow on top of the largest message, for the command and the metadata. */
const FRAME_PADDING = 10 << 10;
const KEEP_ALIVE_SECONDS = 30;
/** The challenge that has a client fetch its credentials afresh. */
const REFRESH = Buffer.from('PulsarAuthRefresh');

/** Cuts a client's input into commands, handles those that log in, and passes on the others. */
export class PulsarHandler implements ProtocolHandler {
  readonly #connection: ClientConnection;
  readonly #largestFrame: number;
  #mechanism = '';
  #canRenew = false;
  #commands: Commands | undefined;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
    this.#largestFrame = connection.settings.maxMessageSize + FRAME_PADDING;
  }

  takeFrames(now: number): void {
    while (this.#connection.isReading && this.#takeFrame(now));
  }

  endOfInput(): void {
    this.#commands?.client.endOfInput();
  }

  onRoom(): void {
    this.#commands?.consuming.wakeAll();
    this.#commands?.watching.wakeAll();
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const commands = this.#commands!;
    return {
      mechanism: this.#mechanism,
      heartbeatSeconds: KEEP_ALIVE_SECONDS,
      frameMax: this.#largestFrame,
      channelMax: 0,
      clientProperties: { product: commands.client.version },
      channels: [commands.describe()],
    };
  }

  dismiss(reason: string | undefined): void {
    if (reason === undefined) this.#connection.end();
    else this.fail(new PulsarError(ServerError.notAllowed, reason));
  }

  fail(cause: unknown): void {
    const { logger, transport } = this.#connection;
    const failure =
      cause instanceof MalformedError
        ? { error: ServerError.notAllowed, message: cause.message }
        : errorFieldsOf(cause);
    const isFault = failure.error === ServerError.unknown;
    const detail = isFault && cause instanceof Error ? cause.stack : failure.message;
    logger[isFault ? 'error' : 'info']({ cause: detail }, 'closing a Pulsar connection');
    sendCommand(transport.outbox, encodeCommand('error', { requestId: UNASKED, ...failure }));
    this.#connection.end();
  }

  askToRenew(): void {
    if (!this.#canRenew) return;
    this.#commands?.client.send('authChallenge', {
      challenge: { authMethod: this.#mechanism, authData: REFRESH },
      protocolVersion: NEWEST_PROTOCOL,
    });
  }

  release(): void {
    this.#commands?.close();
  }

  /** Returns false if the next frame is not all there. */
  #takeFrame(now: number): boolean {
    const connection = this.#connection;
    const { input } = connection.transport;
    const { bytes, position } = input;
    const commands = this.#commands;
    if (input.size < 4) return false;
    const size = getU32(bytes, position);
    const largest = commands === undefined ? LARGEST_LOGIN_BYTES : this.#largestFrame;
    if (size > largest)
      throw new MalformedError(`a frame of ${size} bytes is larger than the limit of ${largest}`);
    if (input.size < 4 + size) return false;
    const end = position + 4 + size;
    const commandEnd = size < 4 ? Infinity : position + 8 + getU32(bytes, position + 4);
    if (commandEnd > end) throw new MalformedError('a command runs past the end of its frame');
    const command = readCommand(bytes, position + 8, commandEnd);

    // A send waits here only while the disk catches up. During an alarm, its producer is closed instead.
    const { alarms } = connection.broker;
    if (command.name === 'send' && alarms.holdsPublisher(connection.throttle) && alarms.reason === undefined)
      connection.waitForStorage();
    if (!connection.isReading || connection.waitIfBackedUp()) return true;

    input.position = end;
    if (commands === undefined) {
      if (command.name !== 'connect')
        throw new MalformedError(`the first command must be connect, not ${command.name}`);
      connection.waitFor(this.#connect(command.body));
    } else if (command.name === 'send') {
      const pending = commands.producing.send(command.body, bytes, commandEnd, end, now);
      if (pending !== undefined) connection.waitFor(pending);
    } else if (command.name === 'authResponse') connection.waitFor(this.#renew(command.body));
    else {
      const pending = commands.handle(command);
      if (pending !== undefined) connection.waitFor(pending);
    }
    return true;
  }

  async #connect(request: CommandBody<'connect'>): Promise<void> {
    const connection = this.#connection;
    const { protocolVersion = 0, clientVersion = '', authMethod } = request;
    // The client behind a proxy would get the proxy's rights.
    if (request.originalPrincipal) throw unsupported("original_principal, a login on another user's behalf");
    await connection.logIn(credentialsOf(request, connection), asLoginError);
    if (connection.hasBegunClosing) return;
    const client = new Client(connection, clientVersion);
    this.#mechanism = authMethod || 'none';
    this.#canRenew = request.features?.renewsCredentials === true;
    this.#commands = new Commands(client);
    await connection.open();
    if (connection.hasBegunClosing) return;
    client.send('connected', {
      serverVersion: `Keyway ${VERSION}`,
      protocolVersion: Math.min(protocolVersion, NEWEST_PROTOCOL),
      maxMessageSize: connection.settings.maxMessageSize,
      features: { watchesTopics: true, asksMetadataWithoutCreating: true },
    });
    connection.keepAlive(KEEP_ALIVE_SECONDS, (isClientSilent) => isClientSilent && client.send('ping', {}));
  }

  /** As in Pulsar, credentials that are accepted get no answer. */
  #renew({ response }: CommandBody<'authResponse'>): Promise<void> {
    const connection = this.#connection;
    const { authMethod = this.#mechanism, authData } = response;
    return connection.renew(credentialsOf({ authMethod, authData }, connection), {
      refuse: (refusal) => connection.fail(asLoginError(refusal)),
    });
  }
}

function asLoginError(refusal: unknown): PulsarError {
  return new PulsarError(ServerError.authentication, describeError(refusal));
}

/** Basic authentication sends `user:password`. */
function credentialsOf(
  { authMethod, authData }: CommandBody<'authResponse'>['response'],
  { transport }: ClientConnection,
): Credentials {
  const data = authData?.toString() ?? '';
  if (!authMethod || authMethod === 'none') return ANONYMOUS;
  if (authMethod === 'token') return { token: data.trim() };
  if (authMethod === 'tls') return { certificate: transport.certificate };
  if (authMethod !== 'basic')
    throw new PulsarError(
      ServerError.authentication,
      'the authentication method must be basic, token or tls',
    );
  const [user, ...rest] = data.split(':');
  return { user, password: rest.join(':') };
}

/** Other sockets reuse the input's bytes, so a command that may wait, such as one with a schema, is read from a copy. */
function readCommand(bytes: Buffer, start: number, end: number): Command {
  if (end - start > LARGEST_COMMAND)
    throw new MalformedError(
      `a command of ${end - start} bytes is larger than the limit of ${LARGEST_COMMAND}`,
    );
  const command = decodeCommand(bytes, start, end);
  if (typeof command === 'number') throw unsupported(`commands of type ${command}`);
  if (command.name === 'send' || command.name === 'ack' || command.name === 'flow') return command;
  return decodeCommand(Buffer.from(bytes.subarray(start, end)), 0, end - start) as Command;
}
