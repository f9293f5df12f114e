import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkPatternsAreReadable } from '../../src/broker/cluster/feature-level.ts';
import { Pattern } from '../../src/support/pattern.ts';
import { range } from '../support/amqp.ts';
import { Random } from '../support/random.ts';

const UPGRADING = { featureLevel: 1, nodes: [] };
const CHARACTERS = ['a', 'b', 'A', '.', '\\.', '-', '[ab]', '[^a]', '[a-c.]', '\\w', '\\W', '\\d', 'é'];
const QUANTIFIERS = ['', '', '', '*', '+', '?', '*?', '{2}', '{0,2}', '{1,}', '{0}'];

function randomSource(random, depth) {
  const inner = () => randomSource(random, depth - 1);
  const element = () => {
    const kind = random.below(depth > 0 ? 8 : 5);
    if (kind < 4) return random.pick(CHARACTERS) + random.pick(QUANTIFIERS);
    if (kind === 4) return random.pick(['^', '$', '\\b', '\\B']);
    if (kind === 5) return `(${random.pick(['?=', '?!', '?<=', '?<!'])}${inner()})`;
    return `(${random.pick(['', '?:'])}${inner()})${random.pick(QUANTIFIERS)}`;
  };
  return range(random.oneIn(4) ? 2 : 1, () => range(random.below(4), element).join('')).join('|');
}

test('a pattern matches what RegExp does', () => {
  const random = new Random(1);
  for (let round = 0; round < 3000; round++) {
    const source = random.pick(['', '^']) + randomSource(random, 3) + random.pick(['', '$']);
    const ignoresCase = random.oneIn(5);
    const [pattern, expected] = [
      new Pattern(ignoresCase ? `(?i)${source}` : source),
      new RegExp(source, ignoresCase ? 'i' : ''),
    ];
    for (const text of range(10, () => range(random.below(7), () => random.pick('aabA.-1é')).join('')))
      assert.equal(pattern.test(text), expected.test(text), `${pattern.source} on '${text}'`);
  }
});

test('the patterns of real exports work', () => {
  for (const [source, yes, no] of [
    ['^(?!amq\\.).*', 'orders', 'amq.gen-1'],
    ['^(amq\\.gen.*|amq\\.default)$', 'amq.default', 'amq.topic'],
    ['\\Aorders\\z', 'orders', 'orders2'],
    ['^a\\\\z', 'a\\z', 'a'],
  ])
    assert.deepEqual(
      [yes, no].map((text) => new Pattern(source).test(text)),
      [true, false],
    );
});

test("PCRE's syntax means what it does in RabbitMQ", () => {
  for (const [source, yes, no] of [
    ['^[[:alpha:]_][[:alnum:]-]*$', '_a-1', '1a'],
    ['^[^[:digit:][:punct:]]+$', 'a b', 'a.b'],
    ['^[[:^alpha:]]$', 'é', 'e'],
    ['^\\Qa.b[\\E+$', 'a.b[[', 'axb['],
    ['^[\\Qa-z\\E]$', '-', 'b'],
    ['^\\Q(a', '(a', 'a'],
    ['^(?i:orders)\\.eu$', 'ORDERS.eu', 'orders.EU'],
    ['^a((?i)b|c)d$', 'aCd', 'aCD'],
    ['(?i)^a(?-i:b)c$', 'AbC', 'ABC'],
    ['^(?s)a.(?#any)b$', 'a\nb', 'ab'],
    ['^\\p{L}+$', 'éЖa', 'p{L}'],
    ['^[\\p{Lu}-\\_]\\PL\\p{^N}\\p{Greek}\\x{41}$', '_1aλA', 'a1aλA'],
    ['^a++b$', 'aab', 'b'],
    ['^[ab]++b|^c', 'c', 'aab'],
    ['^(?P<word>[a-z]++\\.)++\\+$', 'a.bc.+', 'a..+'],
  ]) {
    assert.deepEqual(
      [yes, no].map((text) => new Pattern(source).test(text)),
      [true, false],
      source,
    );
    assert.throws(() => checkPatternsAreReadable(UPGRADING, source), /until every node has been upgraded/);
  }
  checkPatternsAreReadable(UPGRADING, '(?i)^(?!amq\\.)\\++\\\\p(?:a)\\z');
});

test('a ] that comes first in a class is a member', () => {
  const matching = (source) => ['a', ']', 'b', 'b]'].filter((text) => new Pattern(source).test(text));
  assert.deepEqual(matching('^[]a]$'), ['a', ']']);
  assert.deepEqual(matching('^[^]]+$'), ['a', 'b']);
});

test('a possessive quantifier gives nothing back, also in a lookahead', () => {
  const random = new Random(2);
  for (let round = 0; round < 1000; round++) {
    const repeat =
      random.pick(['a', '[ab]', '(?:ab|ba)', '.']) + random.pick(['*', '+', '?', '{2}', '{1,3}']);
    const [before, after] = range(2, () => random.pick(['', 'a', 'b', 'a*', '.']));
    const [open, close] = random.pick([
      ['', ''],
      ['^', '$'],
      ['^(?=', ')a'],
      ['^(?!', '$)'],
    ]);
    const pattern = new Pattern(`${open}${before}${repeat}+${after}${close}`);
    const expected = new RegExp(`${open}${before}(?=(${repeat}))\\1${after}${close}`);
    for (const text of range(10, () => range(random.below(7), () => random.pick('aab')).join('')))
      assert.equal(pattern.test(text), expected.test(text), `${pattern.source} on '${text}'`);
  }
});

test('patterns that make a backtracking engine run for ever finish', () => {
  for (const source of [
    '^(a+)+$',
    '^(a|a?)*$',
    '^(.*a){30}$',
    '^(?=(a*)*$)',
    '^((?!(a+)+$).)*b',
    '(a?){255}b',
  ])
    assert.equal(new Pattern(source).test(`${'a'.repeat(254)}!`), false, source);
});

test('a pattern that is too large, or that means something else in RabbitMQ, is refused', () => {
  const large = [
    '((a{99}){99}){99}',
    '(?:){999999999}',
    `(?:${'|'.repeat(2000)}){2000}b`,
    'a'.repeat(5000),
    '(.?){2000}b',
  ];
  for (const source of [
    ...large,
    '(',
    '(a)\\1',
    '[:alpha:]',
    '[[:vowel:]]',
    '\\p{Klingon}',
    '(?x)a',
    '(a|ab)++',
    '(a*)++',
    '(?>a)',
  ])
    assert.throws(() => new Pattern(source), { refusal: 'precondition-failed' }, source.slice(0, 40));
});
