const COLUMNS = {
  keyway: 'Keyway',
  before: 'Before',
  lavinmq: 'LavinMQ',
  classic: 'RabbitMQ classic',
  quorum: 'RabbitMQ quorum',
  stream: 'RabbitMQ stream',
  pulsar: 'Pulsar',
  mosquitto: 'Mosquitto',
};
/** A side that keeps this much of a core busy is what limits the rate. */
const SATURATED = 0.85;

/** Of values with one shape, the value that has the median of each of their numbers. */
export function median(values) {
  const [first] = values;
  if (typeof first === 'object') {
    return Object.fromEntries(
      Object.keys(first).map((key) => [key, median(values.map((value) => value[key]))]),
    );
  }
  if (typeof first !== 'number') return first;
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** A Markdown table with a row for each case. `reports` are by case, and then by column. */
export function formatTable(cases, reports) {
  const shown = Object.keys(COLUMNS).filter((column) => cases.some(({ name }) => reports[name][column]));
  const titles = [
    'Workload',
    ...shown.map((column) => COLUMNS[column]),
    'Ratio',
    'Target',
    'Met',
    `CPU, µs a message: ${shown.join(', ')}`,
    "Keyway's peak memory, MiB",
    'Cores busy: client, Keyway',
    'Bottleneck',
  ];
  const rows = cases.map(({ name, figure, phase, targets }) => {
    const columns = reports[name];
    const measurement = phase ? columns.keyway[phase] : columns.keyway;
    const verdicts = targets.map((target) => verdict(target, target.value(columns, reports)));
    return [
      `${name}: ${figure.title}`,
      ...shown.map((column) => (columns[column] ? figure.format(figure.of(columns[column])) : '')),
      ...[0, 1, 2].map((part) => verdicts.map((each) => each[part]).join('; ')),
      shown.map((column) => cpuOf(columns[column], phase)).join(', '),
      measurement.brokerPeakMb?.toFixed(0) ?? '',
      ...bottleneck(measurement),
    ];
  });
  return markdownTable(titles, rows);
}

export function markdownTable(titles, rows) {
  const widths = titles.map((title, column) =>
    Math.max(title.length, ...rows.map((row) => row[column].length)),
  );
  const line = (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`;
  return [titles, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

function cpuOf(report, phase) {
  return (phase ? report?.[phase] : report)?.brokerCpuUs?.toPrecision(3) ?? '-';
}

function verdict({ text, atLeast = -Infinity, atMost = Infinity }, ratio) {
  if (Number.isNaN(ratio)) return ['-', text, '-'];
  return [`${ratio.toFixed(ratio < 5 ? 2 : 1)}x`, text, ratio >= atLeast && ratio <= atMost ? 'yes' : 'no'];
}

/** With neither side saturated, the time went on waiting: for the disk, a clock or other processes. */
function bottleneck({ rate, clientCpuUs, brokerCpuUs }) {
  if (brokerCpuUs === undefined) return ['', ''];
  const cores = [clientCpuUs, brokerCpuUs].map((cpuUs) => (cpuUs * rate) / 1e6);
  const saturated = ['client', 'Keyway'].filter((_, side) => cores[side] >= SATURATED);
  return [cores.map((share) => share.toFixed(2)).join(', '), saturated.join(' and ') || "neither's CPU"];
}
