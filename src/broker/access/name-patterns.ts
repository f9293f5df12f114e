// A permission's pattern as a list of alternatives, so that one name, or all names, can be added and taken out again.
import { preconditionFailed } from '../../support/errors.ts';

const ANY_NAME = /^\^?\.[*+]\$?$/;
const ONE_NAME = /^\^((?:[^\\^$.*+?()[\]{}|]|\\\W)+)\$$/;

/** Whether the pattern has an alternative for exactly this name or, with no name, for all names. */
export function listsName(pattern: string, name: string | undefined): boolean {
  return alternativesOf(pattern).some((each) => standsFor(each, name));
}

/** The names that have an alternative of their own. */
export function namesListedIn(pattern: string): string[] {
  return alternativesOf(pattern).flatMap((each) => nameIn(each) ?? []);
}

/** Adds or removes the alternative for a name or, with no name, for all names. The other alternatives stay. */
export function withName(pattern: string, name: string | undefined, isListed: boolean): string {
  if (listsName(pattern, name) === isListed) return pattern;
  if (/\(\?[a-z^-]+\)/i.test(pattern))
    throw preconditionFailed(
      `the permission '${pattern}' sets a flag, which would change the meaning of a grant`,
    );
  const others = alternativesOf(pattern).filter((each) => !standsFor(each, name));
  const own = name === undefined ? '.*' : `^${name.replaceAll(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
  return (isListed ? [...others, own] : others).join('|');
}

function standsFor(alternative: string, name: string | undefined): boolean {
  return name === undefined ? ANY_NAME.test(alternative) : nameIn(alternative) === name;
}

function nameIn(alternative: string): string | undefined {
  return ONE_NAME.exec(alternative)?.[1].replaceAll(/\\(.)/gs, '$1');
}

/** Splits at each bar that is not escaped, in a class or in a group. */
function alternativesOf(pattern: string): string[] {
  if (pattern === '') return [];
  const alternatives = [''];
  let depth = 0;
  for (const [token] of pattern.matchAll(/\\.|\[(?:\\.|[^\]\\])*]|./gs)) {
    depth += Number(token === '(') - Number(token === ')');
    if (token === '|' && depth === 0) alternatives.push('');
    else alternatives[alternatives.length - 1] += token;
  }
  return alternatives;
}
