// HAProxy's PROXY protocol, versions 1 and 2: a header before all else, which says whose connection a proxy relays.
import { isIP, SocketAddress } from 'node:net';
import { MalformedError } from '../../support/errors.ts';
import { type Ends, endsOf } from './addresses.ts';

const V1_SIGNATURE = Buffer.from('PROXY ');
const V1_LONGEST = 107;
const V1_LINE = /^PROXY TCP([46]) ([\da-fA-F.:]+) ([\da-fA-F.:]+) (\d{1,5}) (\d{1,5})\r\n$/;
const [CR, LF] = [13, 10];

const V2_SIGNATURE = Buffer.from('\r\n\r\n\0\r\nQUIT\n');
const V2_FIXED_BYTES = 16;
/** Room for any extensions that proxies add, which are skipped. */
export const LARGEST_PROXY_HEADER = 4096;
const [V2_LOCAL, V2_PROXY] = [0x20, 0x21];
/** The size of an address, for TCP over IPv4 and over IPv6. */
const V2_ADDRESS_BYTES: Partial<Record<number, number>> = { 0x11: 4, 0x21: 16 };

/**
 * Given the start of a header, says how many more bytes are certain to belong to the header: 0 when it is whole. What
 * follows the header must stay in the socket, for TLS or an I/O thread to read.
 */
export function missingFromHeader(start: Buffer): number {
  if (start.length === 0) return V1_SIGNATURE.length;
  if (beginsLike(start, V2_SIGNATURE)) {
    if (start.length < V2_FIXED_BYTES) return V2_FIXED_BYTES - start.length;
    const size = V2_FIXED_BYTES + start.readUInt16BE(V2_FIXED_BYTES - 2);
    if (size > LARGEST_PROXY_HEADER)
      throw new MalformedError(`the PROXY header is larger than ${LARGEST_PROXY_HEADER} bytes`);
    return size - start.length;
  }
  if (!beginsLike(start, V1_SIGNATURE)) throw new MalformedError('it does not begin with a PROXY header');
  if (start.includes(LF)) return 0;
  if (start.length >= V1_LONGEST) throw new MalformedError('the PROXY line has no end');
  return start.at(-1) === CR ? 1 : 2;
}

/** `direct` has the ends of the proxy's own connection, which stand if the header names no client, as in a health check. */
export function endsBehindProxy(header: Buffer, direct: Ends): Ends {
  const relayed = beginsLike(header, V2_SIGNATURE) ? parseV2(header) : parseV1(header.toString('latin1'));
  // A client on the loopback of a proxy's machine is not on this machine, and an unnamed client may be anywhere.
  return { ...(relayed ?? direct), isLoopback: direct.isLoopback && relayed?.isLoopback === true };
}

function parseV1(line: string): Ends | undefined {
  if (/^PROXY UNKNOWN( .*)?\r\n$/.test(line)) return undefined;
  const [, version, source = '', destination = '', ...texts] = V1_LINE.exec(line) ?? [];
  const ports = texts.map(Number);
  if ([source, destination].some((each) => isIP(each) !== Number(version)) || Math.max(...ports) > 0xffff)
    throw new MalformedError('the PROXY line is malformed');
  return endsFrom(source, destination, ports[0], ports[1]);
}

function parseV2(header: Buffer): Ends | undefined {
  const [command, transport] = header.subarray(V2_SIGNATURE.length);
  if (command !== V2_LOCAL && command !== V2_PROXY)
    throw new MalformedError('the PROXY header has an unknown version or command');
  const size = V2_ADDRESS_BYTES[transport];
  if (command === V2_LOCAL || size === undefined) return undefined;
  const body = header.subarray(V2_FIXED_BYTES);
  if (body.length < 2 * size + 4) throw new MalformedError('the PROXY header is too short for its addresses');
  const [source, destination] = [0, size].map((at) => addressText(body.subarray(at, at + size)));
  return endsFrom(source, destination, body.readUInt16BE(2 * size), body.readUInt16BE(2 * size + 2));
}

function addressText(bytes: Buffer): string {
  return bytes.length === 4 ? bytes.join('.') : bytes.toString('hex').match(/.{4}/g)!.join(':');
}

/** An IPv6 address has many spellings, and logins are counted by address, so each is spelt as a socket would. */
function endsFrom(source: string, destination: string, remotePort: number, localPort: number): Ends {
  const [remoteAddress, localAddress] = [source, destination].map(
    (address) => new SocketAddress({ address, family: isIP(address) === 6 ? 'ipv6' : 'ipv4' }).address,
  );
  return endsOf({ remoteAddress, remotePort, localAddress, localPort });
}

function beginsLike(bytes: Buffer, signature: Buffer): boolean {
  const length = Math.min(bytes.length, signature.length);
  return bytes.compare(signature, 0, length, 0, length) === 0;
}
