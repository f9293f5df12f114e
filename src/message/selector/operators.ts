import { MalformedError } from '../../support/errors.ts';
import type { Scalar } from './scalar.ts';

type Operator = (left: Scalar, right: Scalar) => Scalar;
type Ordered = number | bigint | string;

const isNumeric = (value: Scalar): value is number | bigint =>
  typeof value === 'number' || typeof value === 'bigint';

export function isEqual(left: Scalar, right: Scalar): boolean {
  if (typeof left === 'bigint' && Number.isInteger(right)) return left === BigInt(right as number);
  return typeof left === 'number' && typeof right === 'bigint' ? isEqual(right, left) : left === right;
}

function comparison(holds: (left: Scalar, right: Scalar) => boolean): Operator {
  return (left, right) => (left === undefined || right === undefined ? undefined : holds(left, right));
}

/** Values of different types are in no order. */
function ordering(holds: (left: Ordered, right: Ordered) => boolean): Operator {
  return comparison((left, right) => {
    const areAlike = isNumeric(left)
      ? isNumeric(right)
      : typeof left === 'string' && typeof right === 'string';
    return areAlike && holds(left as Ordered, right as Ordered);
  });
}

function arithmetic(compute: (left: number, right: number) => number): Operator {
  return (left, right) => {
    const result = isNumeric(left) && isNumeric(right) ? compute(Number(left), Number(right)) : NaN;
    return Number.isFinite(result) ? result : undefined;
  };
}

export const COMPARISONS: Readonly<Record<string, Operator>> = {
  '=': comparison(isEqual),
  '<>': comparison((left, right) => !isEqual(left, right)),
  '!=': comparison((left, right) => !isEqual(left, right)),
  '<': ordering((left, right) => left < right),
  '<=': ordering((left, right) => left <= right),
  '>': ordering((left, right) => left > right),
  '>=': ordering((left, right) => left >= right),
};

export const SUMS: Readonly<Record<string, Operator>> = {
  '+': arithmetic((left, right) => left + right),
  '-': arithmetic((left, right) => left - right),
};

export const PRODUCTS: Readonly<Record<string, Operator>> = {
  '*': arithmetic((left, right) => left * right),
  '/': arithmetic((left, right) => left / right),
  '%': arithmetic((left, right) => (Number.isInteger(left) && Number.isInteger(right) ? left % right : NaN)),
};

export const CONJUNCTION: Readonly<Record<string, Operator>> = {
  AND: (left, right) =>
    left === false || right === false ? false : (left === true && right === true) || undefined,
};

export const DISJUNCTION: Readonly<Record<string, Operator>> = {
  OR: (left, right) =>
    left === true || right === true ? true : left === false && right === false ? false : undefined,
};

export function not(value: Scalar): Scalar {
  return typeof value === 'boolean' ? !value : undefined;
}

export function withSign(sign: string, value: Scalar): Scalar {
  if (!isNumeric(value)) return undefined;
  return sign === '-' ? -value : value;
}

/** Each stretch between two `%` is searched for once, after the stretch before it, so nothing is ever backtracked. */
export function likeMatcher(pattern: string, escape: string | undefined): (text: string) => boolean {
  const stretches = ['^'];
  let isEscaped = false;
  for (const character of pattern) {
    const isLiteral: boolean = isEscaped;
    isEscaped = !isLiteral && character === escape;
    if (isEscaped) continue;
    if (!isLiteral && character === '%') stretches.push('');
    else
      stretches[stretches.length - 1] +=
        !isLiteral && character === '_' ? '.' : `\\u{${character.codePointAt(0)!.toString(16)}}`;
  }
  if (isEscaped) throw new MalformedError('a pattern ends with its escape character');
  stretches[stretches.length - 1] += '$';
  const searches = stretches.map((source) => new RegExp(source, 'gsu'));
  return (text) => {
    let at = 0;
    for (const search of searches) {
      search.lastIndex = at;
      if (!search.test(text)) return false;
      at = search.lastIndex;
    }
    return true;
  };
}
