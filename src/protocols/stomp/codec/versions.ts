// What differs between the versions on the wire: how a header's name and value are spelled.
import { MalformedError } from '../../../support/errors.ts';

/** Newest first. */
export const VERSIONS = ['1.2', '1.1', '1.0'] as const;
export type Version = (typeof VERSIONS)[number];

export type Headers = ReadonlyMap<string, string>;

const ESCAPES: Record<string, string> = { '\\': '\\\\', ':': '\\c', '\n': '\\n', '\r': '\\r' };
const UNESCAPES = new Map(Object.entries(ESCAPES).map(([plain, escaped]) => [escaped, plain]));

/** Version 1.0 has no escapes, but a line break from another client must not begin a header of its own. */
const SPECIAL_IN_VALUE: Record<Version, RegExp> = {
  '1.2': /[\\:\n\r]/g,
  '1.1': /[\\:\n]/g,
  '1.0': /[\n\r]/g,
};
const SPECIAL_IN_NAME: Record<Version, RegExp> = { ...SPECIAL_IN_VALUE, '1.0': /[:\n\r]/g };

const escape = (text: string, special: RegExp): string =>
  text.search(special) < 0 ? text : text.replace(special, (plain) => ESCAPES[plain]);

export function headerLine(name: string, value: string, version: Version): string {
  return `${escape(name, SPECIAL_IN_NAME[version])}:${escape(value, SPECIAL_IN_VALUE[version])}\n`;
}

export function unescape(text: string): string {
  if (!text.includes('\\')) return text;
  return text.replace(/\\.?/gs, (escaped) => {
    const plain = UNESCAPES.get(escaped);
    if (plain === undefined) throw new MalformedError(`a header has the unknown escape '${escaped}'`);
    return plain;
  });
}

/** For the frame `STOMP`, whose headers some clients escape and others do not. */
export function unescapeIfValid(text: string): string {
  return /^(?:[^\\]|\\[\\cnr])*$/.test(text) ? unescape(text) : text;
}
