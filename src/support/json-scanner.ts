export const [COMMA, OPEN_LIST] = Buffer.from(',[');
const [QUOTE, BACKSLASH, OPEN, CLOSE] = Buffer.from('"\\{}');
/** The one bit in which `{` and `}` differ from `[` and `]`. */
const CURLY = 0x20;

/** Visits the brackets and commas of JSON that are outside strings. Checking the syntax is left to the parser. */
export class JsonScanner {
  at = -1;
  /** How many lists and objects are open after the byte at `at`. */
  depth = 0;
  /** How many commas and opening brackets there have been, which is about the number of values. */
  values = 0;
  readonly #bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
  }

  /** Returns false at the end of the bytes. */
  advance(): boolean {
    const bytes = this.#bytes;
    for (let at = this.at + 1; at < bytes.length; at++) {
      const byte = bytes[at];
      if (byte === QUOTE) {
        while (++at < bytes.length && bytes[at] !== QUOTE) if (bytes[at] === BACKSLASH) at++;
        continue;
      }
      if ((byte | CURLY) === CLOSE) this.depth--;
      else if (byte === COMMA || (byte | CURLY) === OPEN) {
        if (byte !== COMMA) this.depth++;
        this.values++;
      } else continue;
      this.at = at;
      return true;
    }
    return false;
  }
}
