import { isUtf8 } from 'node:buffer';
import { MalformedError, preconditionFailed } from '../../../support/errors.ts';
import type { Input } from '../../shared/input.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import { type Headers, unescape, unescapeIfValid, type Version } from './versions.ts';

/** A frame's command and headers. These limits keep the headers within what an AMQP message can hold. */
const LARGEST_HEAD = 64 << 10;
const MOST_HEADERS = 1000;

const [NUL, LF, CR] = [0, 10, 13];

export interface Head {
  readonly command: string;
  readonly headers: Headers;
}

export interface Frame extends Head {
  /** A view of the input. */
  readonly body: Buffer;
}

/** Cuts the input into frames. No byte is searched twice, however slowly a frame arrives. */
export class FrameReader {
  /** The head of the frame that is being read, once `nextHead` has given it. */
  head: Head | undefined;
  readonly #input: Input;
  #version: Version | undefined;
  #largestHead = LARGEST_LOGIN_BYTES;
  #largestBody = LARGEST_LOGIN_BYTES;
  /** How many bytes of the input are known not to hold the end of the head or of the body. */
  #searched = 0;
  #bodySize: number | undefined;

  constructor(input: Input) {
    this.#input = input;
  }

  /** Lifts the limits that hold before login. */
  open(version: Version, maxMessageSize: number): void {
    this.#version = version;
    this.#largestHead = LARGEST_HEAD;
    this.#largestBody = maxMessageSize;
  }

  /** Gives the same head until `takeFrame` has given its frame. Skips heart-beats. */
  nextHead(): Head | undefined {
    if (this.head !== undefined) return this.head;
    const input = this.#input;
    const { bytes } = input;
    while (input.size > 0 && (bytes[input.position] === LF || bytes[input.position] === CR)) input.position++;
    const unread = bytes.subarray(input.position, Math.min(input.end, input.position + this.#largestHead));
    for (let at = unread.indexOf(LF, this.#searched); at >= 0; at = unread.indexOf(LF, at + 1)) {
      if (unread[at - (unread[at - 1] === CR ? 2 : 1)] !== LF) continue;
      this.#searched = 0;
      this.head = parseHead(input.take(at + 1)!, this.#version);
      this.#bodySize = this.#checkBodySize(contentLengthOf(this.head.headers));
      return this.head;
    }
    if (unread.length === this.#largestHead)
      throw new MalformedError(`a frame's command and headers are larger than ${this.#largestHead} bytes`);
    this.#searched = unread.length;
    return undefined;
  }

  /** Call this after `nextHead`. Gives `undefined` until the whole body has arrived. */
  takeFrame(): Frame | undefined {
    const input = this.#input;
    const size = this.#bodySize ?? this.#findBodySize();
    if (size === undefined || input.size <= size) return undefined;
    const body = input.take(size)!;
    if (input.bytes[input.position++] !== NUL)
      throw new MalformedError('a frame does not end where its content-length says');
    const { command, headers } = this.head!;
    this.head = undefined;
    this.#searched = 0;
    return { command, headers, body };
  }

  #findBodySize(): number | undefined {
    const { bytes, position, end, size } = this.#input;
    const at = bytes.subarray(position, end).indexOf(NUL, this.#searched);
    this.#searched = this.#checkBodySize(at < 0 ? size : at);
    return at < 0 ? undefined : at;
  }

  #checkBodySize<Size extends number | undefined>(size: Size): Size {
    if (size === undefined || size <= this.#largestBody) return size;
    throw preconditionFailed(`message size ${size} is larger than configured max size ${this.#largestBody}`);
  }
}

/** There is no version until the client has connected. The first of repeated headers counts. */
function parseHead(bytes: Buffer, version: Version | undefined): Head {
  const text = bytes.toString();
  if (text.includes('\0') || (text.includes('\ufffd') && !isUtf8(bytes)))
    throw new MalformedError("a frame's command and headers must be UTF-8 text with no NUL");
  const [command, ...lines] = text.split(text.includes('\r') ? /\r?\n/ : '\n').slice(0, -2);
  if (lines.length > MOST_HEADERS) throw new MalformedError(`a frame has more than ${MOST_HEADERS} headers`);
  const decode = decoderFor(command, version);
  const headers = new Map<string, string>();
  for (const line of lines) {
    const colon = line.indexOf(':');
    if (colon < 1) throw new MalformedError(`the header line '${line.slice(0, 100)}' has no name and colon`);
    const name = decode(line.slice(0, colon));
    if (!headers.has(name)) headers.set(name, decode(line.slice(colon + 1)));
  }
  return { command, headers };
}

function decoderFor(command: string, version: Version | undefined): (text: string) => string {
  if (version === undefined) return command === 'STOMP' ? unescapeIfValid : String;
  // The examples in the specification of 1.0 have a space after each colon.
  return version === '1.0' ? (text) => text.trimStart() : unescape;
}

function contentLengthOf(headers: Headers): number | undefined {
  const text = headers.get('content-length');
  if (text === undefined) return undefined;
  if (!/^ *\d{1,15} *$/.test(text)) throw new MalformedError('content-length is not a number');
  return Number(text);
}
