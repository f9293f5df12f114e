// Selectors: the SQL conditions of AMQP's filter expressions. docs/reference/amqp-1.0.md has the grammar.
import { MalformedError } from '../../support/errors.ts';
import {
  COMPARISONS,
  CONJUNCTION,
  DISJUNCTION,
  isEqual,
  likeMatcher,
  not,
  PRODUCTS,
  SUMS,
  withSign,
} from './operators.ts';
import { type Scalar, type Selectable, SELECTOR_FIELDS } from './scalar.ts';
import { type Token, tokenize } from './tokens.ts';

type Expression = (message: Selectable) => Scalar;

/**
 * All of a selector's patterns together. A match costs up to the pattern's length for each character of the text, and V8
 * runs out of stack, at the first match, on a regular expression several times as long.
 */
export const MOST_PATTERN_CHARACTERS = 1024;
const USUAL_PRIORITY = 4;

/** Throws `MalformedError`, with a text that can follow "the selector is not valid:". */
export function compileSelector(selector: string): (message: Selectable) => boolean {
  const condition = new Parser(tokenize(selector)).whole();
  return (message) => condition(message) === true;
}

/** Each method reads one level of precedence, from the loosest to the tightest. */
class Parser {
  readonly #tokens: readonly Token[];
  #at = 0;
  #patternCharacters = 0;

  constructor(tokens: readonly Token[]) {
    this.#tokens = tokens;
  }

  whole(): Expression {
    const condition = this.#condition();
    if (this.#at < this.#tokens.length) throw this.#unexpected();
    return condition;
  }

  #condition(): Expression {
    return this.#chain(DISJUNCTION, () => this.#chain(CONJUNCTION, () => this.#negation()));
  }

  #negation(): Expression {
    return this.#accept('NOT') ? negated(this.#negation()) : this.#predicate();
  }

  #predicate(): Expression {
    const left = this.#sum();
    const sign = this.#acceptAny(Object.keys(COMPARISONS));
    if (sign !== undefined) return combined(COMPARISONS[sign], left, this.#sum());
    if (this.#accept('IS')) {
      const wantsValue = this.#accept('NOT');
      this.#expect('NULL');
      return (message) => (left(message) !== undefined) === wantsValue;
    }
    const isNegated = this.#accept('NOT');
    const test = this.#accept('IN') ? this.#among(left) : this.#accept('LIKE') ? this.#like(left) : undefined;
    if (!isNegated) return test ?? left;
    if (test === undefined) throw this.#unexpected();
    return negated(test);
  }

  #among(subject: Expression): Expression {
    this.#expect('(');
    const choices = [this.#sum()];
    while (this.#accept(',')) choices.push(this.#sum());
    this.#expect(')');
    return (message) => {
      const value = subject(message);
      return value === undefined ? undefined : choices.some((choice) => isEqual(choice(message), value));
    };
  }

  #like(subject: Expression): Expression {
    const pattern = this.#string();
    this.#patternCharacters += pattern.length;
    if (this.#patternCharacters > MOST_PATTERN_CHARACTERS)
      throw new MalformedError(`it has over ${MOST_PATTERN_CHARACTERS} characters in its patterns`);
    const escape = this.#accept('ESCAPE') ? this.#string() : undefined;
    if (escape !== undefined && !/^.$/su.test(escape)) throw new MalformedError('ESCAPE takes one character');
    const matches = likeMatcher(pattern, escape);
    return (message) => {
      const value = subject(message);
      return typeof value === 'string' ? matches(value) : undefined;
    };
  }

  #sum(): Expression {
    return this.#chain(SUMS, () => this.#chain(PRODUCTS, () => this.#signed()));
  }

  #signed(): Expression {
    const sign = this.#acceptAny(['+', '-']);
    const operand = this.#primary();
    return sign === undefined ? operand : (message) => withSign(sign, operand(message));
  }

  #primary(): Expression {
    if (this.#accept('(')) {
      const inner = this.#condition();
      this.#expect(')');
      return inner;
    }
    if (this.#accept('UTC')) {
      this.#expect('(');
      this.#expect(')');
      return () => Date.now();
    }
    const token = this.#tokens.at(this.#at);
    if (token === undefined || token.kind === 'sign') throw this.#unexpected();
    this.#at++;
    return token.kind === 'literal' ? () => token.value : reference(token.section, token.text);
  }

  #chain(operators: typeof SUMS, operand: () => Expression): Expression {
    let left = operand();
    for (let sign; (sign = this.#acceptAny(Object.keys(operators))) !== undefined;)
      left = combined(operators[sign], left, operand());
    return left;
  }

  #string(): string {
    const token = this.#tokens.at(this.#at);
    if (token?.kind !== 'literal' || typeof token.value !== 'string') throw this.#unexpected();
    this.#at++;
    return token.value;
  }

  #acceptAny(signs: readonly string[]): string | undefined {
    return signs.find((sign) => this.#accept(sign));
  }

  #accept(sign: string): boolean {
    const token = this.#tokens.at(this.#at);
    if (token?.kind !== 'sign' || token.text !== sign) return false;
    this.#at++;
    return true;
  }

  #expect(sign: string): void {
    if (!this.#accept(sign)) throw this.#unexpected();
  }

  #unexpected(): MalformedError {
    return new MalformedError(`unexpected ${this.#tokens.at(this.#at)?.text ?? 'end'}`);
  }
}

function combined(
  operator: (left: Scalar, right: Scalar) => Scalar,
  left: Expression,
  right: Expression,
): Expression {
  return (message) => operator(left(message), right(message));
}

function negated(operand: Expression): Expression {
  return (message) => not(operand(message));
}

function reference(section: string | undefined, name: string): Expression {
  const field = SELECTOR_FIELDS.find((each) => each === name);
  if (section === undefined || section === 'a' || section === 'application_properties') {
    const bytes = Buffer.from(name);
    return (message) => message.selectorProperty(bytes);
  }
  if ((section === 'p' || section === 'properties') && field)
    return (message) => message.selectorField(field);
  if ((section === 'h' || section === 'header') && name === 'priority')
    return ({ priority }) => priority ?? USUAL_PRIORITY;
  throw new MalformedError(`there is no field ${section}.${name}`);
}
