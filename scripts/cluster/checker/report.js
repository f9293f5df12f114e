import { markdownTable, median } from '../../bench/table.js';
import { groupBy, isConfirmed, organize, readEvents } from './history.js';
import { countPairs, DOORS } from './pairs.js';
import { RULES, violationsIn } from './rules.js';
import { measureFaults } from './waits.js';

const EXAMPLES = 5;

const whole = (count) => count.toLocaleString('en-US');

/** Checks each history, and sums them up. */
export async function report(paths) {
  const [violations, faults] = [[], []];
  const pairs = new Map();
  const totals = { sent: 0, confirmed: 0, delivered: 0 };
  let [sharedCount, archivedBytes] = [0, 0];
  for (const path of paths) {
    const history = organize(await readEvents(path));
    for (const violation of violationsIn(history)) violations.push(violation);
    faults.push(...measureFaults(history));
    archivedBytes += history.archivedBytes;
    countPairs(history, pairs);
    sharedCount += history.faults.filter(({ isServerShared }) => isServerShared).length;
    totals.sent += history.messages.size;
    totals.confirmed += [...history.messages.values()].filter(isConfirmed).length;
    totals.delivered += history.deliveries.length;
  }
  const counts = Object.entries({ faults: faults.length, ...totals }).map(
    ([name, count]) => `${whole(count)} ${name}`,
  );
  const sharing = `${whole(sharedCount)} of the faults began with nodes sharing a NATS server`;
  const stored = `${whole(archivedBytes)} bytes of the audited streams were in the archive`;
  const text = [
    [counts.join(', '), sharing, stored].join('\n'),
    pairTable(pairs),
    waitTable(faults),
    verdict(violations),
  ].join('\n\n');
  return { text, isSound: violations.length === 0 };
}

function pairTable(pairs) {
  const rows = Object.entries(DOORS).map(([from, title]) => [
    title,
    ...Object.keys(DOORS).map((to) => whole(pairs.get(`${from} ${to}`) ?? 0)),
  ]);
  const table = markdownTable(['In by', ...Object.values(DOORS)], rows);
  return `The messages that entered by each row's door, and left by each column's:\n\n${table}`;
}

function waitTable(faults) {
  const titles = [
    'Fault',
    'Times',
    'Limit',
    'Over it',
    ...Object.values(DOORS),
    'Declare',
    'While healing',
    'Healed in',
  ];
  const rows = [...groupBy(faults, ({ kind }) => kind)].map(([kind, ofKind]) => {
    const [{ limitMs }] = ofKind;
    const late = ofKind.filter(({ waitsMs }) => Object.keys(DOORS).some((door) => waitsMs[door] > limitMs));
    const spread = (valueOf) => {
      const values = ofKind.flatMap((fault) => valueOf(fault) ?? []);
      if (values.length === 0) return '';
      return [median(values), Math.max(...values)].map((ms) => (ms / 1000).toFixed(1)).join(' / ');
    };
    return [
      kind,
      whole(ofKind.length),
      ...(limitMs === undefined ? ['', ''] : [`${limitMs / 1000}`, whole(late.length)]),
      ...[...Object.keys(DOORS), 'declare'].map((door) => spread(({ waitsMs }) => waitsMs[door])),
      spread(({ healingMs }) => healingMs),
      spread(({ recoveryMs }) => recoveryMs),
    ];
  });
  rows.sort(([a], [b]) => a.localeCompare(b));
  const caption =
    "Each fault's longest wait for a confirm on a surviving machine, in seconds (median / worst):";
  return `${caption}\n\n${markdownTable(titles, rows)}`;
}

function verdict(violations) {
  const lines = Object.keys(RULES).flatMap((rule) => {
    const found = violations.filter((violation) => violation.rule === rule);
    const examples = [...groupBy(found, ({ fault }) => fault)].slice(0, EXAMPLES);
    return [
      `${rule}: ${whole(found.length)}`,
      ...examples.map(([fault = 'the start', [{ detail }]]) => `  ${detail} (after ${fault})`),
    ];
  });
  return lines.join('\n');
}
