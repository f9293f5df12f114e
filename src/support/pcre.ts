// Rewrites PCRE, in which RabbitMQ's patterns are written, into the JavaScript syntax that `Pattern` parses.

export interface Translation {
  readonly source: string;
  /** Where in `source` each character or class begins that ignores letter case. */
  readonly caseless: ReadonlySet<number>;
  /** Where in `source` each possessive quantifier ends. */
  readonly possessive: ReadonlySet<number>;
}

interface Modes {
  readonly i: boolean;
  readonly s: boolean;
}

const ANCHORS: Partial<Record<string, string>> = { '\\A': '^', '\\z': '$', '\\Z': '$' };
const POSIX_CLASSES = new Map(
  Object.entries({
    alnum: /[a-z\d]/i,
    alpha: /[a-z]/i,
    ascii: /\p{ASCII}/u,
    blank: /[ \t]/,
    cntrl: /\p{Cc}/u,
    digit: /\d/,
    graph: /[!-~]/,
    lower: /[a-z]/,
    print: /[ -~]/,
    punct: /[!-/:-@[-`{-~]/,
    space: /\s/,
    upper: /[A-Z]/,
    word: /\w/,
    xdigit: /[a-f\d]/i,
  }),
);

const QUOTED = String.raw`\\Q.*?(?:\\E|$)|\\E`;
const ESCAPE = String.raw`\\[pP](?:\{[^}]*}|\w)|\\x\{[\da-fA-F]{1,4}}|\\.`;
const POSIX = String.raw`\[:\^?[a-z]+:]`;
const CLASS_TOKEN = new RegExp(`${QUOTED}|${ESCAPE}|${POSIX}|.`, 'sy');
/** In PCRE, a `]` that comes first in a class is a member. */
const LEADING_BRACKET = /\^?](?=.*])/sy;
const GROUP_START = String.raw`\(\?#[^)]*\)|\(\?[a-zA-Z]*(?:-[a-zA-Z]+)?[:)]|\(\?P<|\(`;
const QUANTIFIER = String.raw`(?:[*+?]|\{\d+(?:,\d*)?})[+?]?`;
const TOKEN = new RegExp(`${QUOTED}|${ESCAPE}|${POSIX}|${GROUP_START}|${QUANTIFIER}|.`, 'sy');

/** Throws for the syntax that has no translation, and that JavaScript would quietly read as something else. */
export function translatePcre(pcre: string): Translation {
  const [caseless, possessive] = [new Set<number>(), new Set<number>()];
  const outerModes: Modes[] = [];
  let [source, position, modes] = ['', 0, { i: false, s: false }];
  const take = (pattern: RegExp): string | undefined => {
    pattern.lastIndex = position;
    const token = pattern.exec(pcre)?.[0];
    position += token?.length ?? 0;
    return token;
  };
  const add = (text: string): void => {
    if (modes.i) caseless.add(source.length);
    source += text;
  };
  for (let token; (token = take(TOKEN)) !== undefined;) {
    if (token.startsWith('(?#')) continue;
    if (token.startsWith('(')) {
      const isGroup = !token.endsWith(')');
      if (isGroup) outerModes.push(modes);
      if (isGroup) source += token.replace('P<', '<').replace(/\?.*:/, '?:');
      if (/[:)]$/.test(token)) modes = withModes(modes, token.slice(2, -1));
    } else if (token === ')') {
      modes = outerModes.pop() ?? modes;
      source += token;
    } else if (/^[*+?{].*\+$/.test(token)) possessive.add((source += token.slice(0, -1)).length);
    else if (token === '[') add(translateClass(take(LEADING_BRACKET), () => take(CLASS_TOKEN)));
    else if (token.startsWith('[')) throw new Error(`${token} belongs in a class, as in [${token}]`);
    else if (/^\\[pP]./.test(token)) add(`[${translateProperty(token)}]`);
    else if (/^\\[QE]/.test(token)) for (const character of unquote(token)) add(character);
    else add(token === '.' && modes.s ? '[^]' : (ANCHORS[token] ?? translateEscape(token)));
  }
  return { source, caseless, possessive };
}

/** `letters` is as in `(?i)` or `(?s-i:`. */
function withModes(modes: Modes, letters: string): Modes {
  const [other] = /[^is-]/.exec(letters) ?? [];
  if (other !== undefined) throw new Error(`(?${other}) is not supported`);
  const [on, off = ''] = letters.split('-');
  const isOn = (mode: keyof Modes): boolean => (modes[mode] || on.includes(mode)) && !off.includes(mode);
  return { i: isOn('i'), s: isOn('s') };
}

/** The result is valid with the `u` flag too, which a class needs if it has a property. */
function translateClass(leading: string | undefined, nextToken: () => string | undefined): string {
  const parts = leading === undefined ? [] : [leading.replace(']', literal(']'))];
  for (let token; (token = nextToken()) !== ']';) {
    if (token === undefined) throw new Error('a class has no closing ]');
    parts.push(token);
  }
  const isSet = (token = ''): boolean => /^(\\[dDsSwWpP]|\[:)/.test(token);
  const translated = parts.map((token, index) => {
    if (token === '-' && (isSet(parts[index - 1]) || isSet(parts[index + 1]))) return literal('-');
    if (token.startsWith('[:')) return translatePosix(token);
    if (/^\\[pP]./.test(token)) return translateProperty(token);
    return /^\\[QE]/.test(token) ? unquote(token).join('') : translateEscape(token);
  });
  return `[${translated.join('')}]`;
}

function translatePosix(token: string): string {
  const members = POSIX_CLASSES.get(token.replaceAll(/\W/g, ''));
  if (members === undefined) throw new Error(`${token} is not a POSIX class`);
  const isNegated = token.includes('^');
  const ascii = Array.from({ length: 128 }, (_, code) => String.fromCharCode(code));
  const listed = ascii.filter((character) => members.test(character) !== isNegated);
  return listed.map(literal).join('') + (isNegated ? String.raw`\u0080-\uffff` : '');
}

/** PCRE names a script without `Script=`. */
function translateProperty(token: string): string {
  const isNegated = token.startsWith('\\P') !== token.includes('^');
  const name = token.slice(2).replaceAll(/[{^}]/g, '').replace('L&', 'LC');
  if (!/^\w+$/.test(name)) throw new Error(`${token} is not a Unicode property`);
  return `\\${isNegated ? 'P' : 'p'}{${name.length <= 2 || name === 'Any' ? name : `Script=${name}`}}`;
}

function translateEscape(token: string): string {
  if (/^\\[aehHKNpPRX]$/.test(token)) throw new Error(`${token} is not supported`);
  if (token.startsWith('\\x{')) return literal(String.fromCharCode(Number.parseInt(token.slice(3), 16)));
  return /^\\[^a-z\d]$/is.test(token) ? literal(token[1]) : token;
}

const unquote = (token: string): string[] => token.replace(/\\E$/, '').slice(2).split('').map(literal);

const literal = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
