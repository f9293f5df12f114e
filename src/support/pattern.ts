import { type AST, RegExpParser } from '@eslint-community/regexpp';
import { describeError, preconditionFailed } from './errors.ts';
import { translatePcre, type Translation } from './pcre.ts';

const LONGEST_SOURCE = 4096;
const MOST_STATES = 6000;
const MOST_REMEMBERED = 1024;
const LONGEST_REMEMBERED = 255;
/** For one text: its length times the pattern's size. Any pattern may take a text of 699 characters. */
const MOST_STEPS = 1 << 22;

/** Says at which of a text's positions an assertion holds. */
type Condition = (text: readonly string[]) => (position: number) => boolean;

/** A state of the automaton, which consumes one character, or needs a condition to hold, or only branches. */
interface State {
  readonly character?: RegExp;
  readonly condition?: Condition;
  readonly next: State[];
  /** The latest step of a search that reached the state. */
  visit?: number;
}

type Repetition = Pick<AST.Quantifier, 'element' | 'min' | 'max'>;

const HAS_PROPERTY = /\\p\{/i;
const ACCEPT: State = { next: [] };
const isWordCharacter = (character = ''): boolean => /\w/.test(character);

/**
 * A regular expression that a user gave. A search follows all paths at once, so no pattern can stall the broker. The
 * libraries that promise this refuse lookaround, which is in the most common pattern of all, `^(?!amq\.).*`.
 */
export class Pattern {
  readonly source: string;
  readonly #start: State;
  readonly #translation: Translation;
  readonly #remembered = new Map<string, boolean>();
  #states = 0;

  /** Throws `RefusedError` for an invalid pattern. */
  constructor(source: string) {
    this.source = source;
    try {
      if (source.length > LONGEST_SOURCE) throw new Error(`it has over ${LONGEST_SOURCE} characters`);
      this.#translation = translatePcre(source);
      const tree = new RegExpParser({ ecmaVersion: 2022 }).parsePattern(this.#translation.source);
      this.#start = this.#compile(tree, ACCEPT, false);
    } catch (error) {
      throw preconditionFailed(`'${source.slice(0, 200)}' is not a usable pattern: ${describeError(error)}`);
    }
  }

  static check(source: string): string {
    return new Pattern(source).source;
  }

  /** The most steps that a search can take for each character of a text. */
  get size(): number {
    return this.#states;
  }

  /** Whether the pattern matches anywhere in the text. A text that would take over `MOST_STEPS` does not match. */
  test(text: string): boolean {
    if (text.length > LONGEST_REMEMBERED)
      return text.length * this.#states <= MOST_STEPS && this.#search(text);
    let matches = this.#remembered.get(text);
    if (matches === undefined) {
      if (this.#remembered.size === MOST_REMEMBERED) this.#remembered.clear();
      this.#remembered.set(text, (matches = this.#search(text)));
    }
    return matches;
  }

  #search(text: string): boolean {
    return findEnds(this.#start, text.split(''), false).includes(true);
  }

  /** Returns the state from which `node` leads to `next`, reading the text forward or backward. */
  #compile(node: AST.Pattern | AST.Element, next: State, isBackward: boolean): State {
    this.#spend(1);
    switch (node.type) {
      case 'Pattern':
      case 'Group':
      case 'CapturingGroup':
        return this.#choose(node.alternatives, next, isBackward);
      case 'Quantifier':
        return this.#translation.possessive.has(node.end)
          ? this.#repeatPossessively(node, next, isBackward)
          : this.#repeat(node, next, isBackward);
      case 'Assertion':
        return { condition: this.#conditionOf(node), next: [next] };
      case 'Backreference':
        throw new Error('backreferences are not supported');
      default: {
        const flags = this.#translation.caseless.has(node.start) ? 'i' : '';
        return {
          character: new RegExp(node.raw, flags + (HAS_PROPERTY.test(node.raw) ? 'u' : '')),
          next: [next],
        };
      }
    }
  }

  #spend(states: number): void {
    if ((this.#states += states) > MOST_STATES) throw new Error('it repeats too much');
  }

  #choose(alternatives: readonly AST.Alternative[], next: State, isBackward: boolean): State {
    this.#spend(alternatives.length);
    const chain = ({ elements }: AST.Alternative): State =>
      (isBackward ? elements : elements.toReversed()).reduce(
        (rest, element) => this.#compile(element, rest, isBackward),
        next,
      );
    return { next: alternatives.map(chain) };
  }

  #repeat({ element, min, max }: Repetition, next: State, isBackward: boolean): State {
    let state: State = { next: [next] };
    if (max === Infinity) state.next.push(this.#compile(element, state, isBackward));
    else
      for (let count = min; count < max; count++)
        state = { next: [next, this.#compile(element, state, isBackward)] };
    for (let count = 0; count < min; count++) state = this.#compile(element, state, isBackward);
    return state;
  }

  /** An element that can end in only one place is repeated the most times, or else until no further copy follows. */
  #repeatPossessively({ element, min, max }: Repetition, next: State, isBackward: boolean): State {
    if (!this.#hasOneEnd(element) || lengthsOf(element)[0] === 0)
      throw new Error('a possessive quantifier is not supported on a group that can match in several ways');
    const choices = max === Infinity ? [] : [this.#repeat({ element, min: max, max }, next, isBackward)];
    if (min === max) return choices[0];
    const condition = lookaround(this.#compile(element, ACCEPT, true), true, true);
    const fewer = { element, min, max: max - 1 };
    choices.push(
      isBackward
        ? { condition, next: [this.#repeat(fewer, next, true)] }
        : this.#repeat(fewer, { condition, next: [next] }, false),
    );
    return { next: choices };
  }

  #hasOneEnd(node: AST.Element): boolean {
    const [shortest, longest] = lengthsOf(node);
    if (shortest === longest) return true;
    if (node.type === 'Quantifier') return this.#translation.possessive.has(node.end);
    const alternatives = 'alternatives' in node ? node.alternatives : [];
    return alternatives.length === 1 && alternatives[0].elements.every((each) => this.#hasOneEnd(each));
  }

  #conditionOf(node: AST.Assertion): Condition {
    if (node.kind === 'lookahead' || node.kind === 'lookbehind') {
      const isBackward = node.kind === 'lookahead';
      return lookaround(this.#choose(node.alternatives, ACCEPT, isBackward), isBackward, node.negate);
    }
    if (node.kind === 'word') {
      return (text) => (position) =>
        (isWordCharacter(text[position - 1]) !== isWordCharacter(text[position])) !== node.negate;
    }
    return (text) => (position) => position === (node.kind === 'start' ? 0 : text.length);
  }
}

/** `start` reads against the lookaround's direction, so that one pass finds every position at which it holds. */
function lookaround(start: State, isBackward: boolean, isNegated: boolean): Condition {
  return (text) => {
    const holds = findEnds(start, text, isBackward);
    return (position) => holds[position] !== isNegated;
  };
}

/** The fewest and the most characters that a part of a pattern matches. */
function lengthsOf(node: AST.Element): [shortest: number, longest: number] {
  if (node.type === 'Assertion') return [0, 0];
  if (node.type === 'Quantifier') {
    const [shortest, longest] = lengthsOf(node.element);
    return [shortest * node.min, longest * node.max || 0];
  }
  if (!('alternatives' in node)) return [1, 1];
  const all = node.alternatives.map(({ elements }) =>
    elements.map(lengthsOf).reduce((sum, each) => [sum[0] + each[0], sum[1] + each[1]], [0, 0]),
  );
  return [Math.min(...all.map(([shortest]) => shortest)), Math.max(...all.map(([, longest]) => longest))];
}

let lastVisit = 0;

/** For each position, whether a match that began anywhere before it, in the direction of reading, ends there. */
function findEnds(start: State, text: readonly string[], isBackward: boolean): boolean[] {
  const conditions = new Map<Condition, (position: number) => boolean>();
  const ends: boolean[] = [];
  let reached: State[] = [];
  for (let step = 0; step <= text.length; step++) {
    const position = isBackward ? text.length - step : step;
    const character = text[isBackward ? position - 1 : position] ?? '';
    const following: State[] = [];
    const visit = ++lastVisit;
    ends[position] = false;
    for (let state: State | undefined = start; state !== undefined; state = reached.pop()) {
      if (state === ACCEPT) ends[position] = true;
      if (state === ACCEPT || state.visit === visit) continue;
      state.visit = visit;
      const { condition } = state;
      if (condition !== undefined && !conditions.has(condition)) conditions.set(condition, condition(text));
      if (condition !== undefined && !conditions.get(condition)!(position)) continue;
      if (state.character?.test(character) === false) continue;
      for (const next of state.next) (state.character === undefined ? reached : following).push(next);
    }
    reached = following;
  }
  return ends;
}
