const RABBITMQ_TYPES = ['classic', 'quorum', 'stream'];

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
export function formatTable(cases, reports, withRabbitmq) {
  const types = withRabbitmq ? RABBITMQ_TYPES : [];
  const titles = [
    'Workload',
    'Keyway',
    ...types.map((type) => `RabbitMQ ${type}`),
    'Ratio',
    'Target',
    'Met',
    "Keyway's CPU, µs a message",
    "Keyway's peak memory, MiB",
  ];
  const rows = cases.map(({ name, figure, phase, target }) => {
    const columns = reports[name];
    const { brokerCpuUs, brokerPeakMb } = phase ? columns.keyway[phase] : columns.keyway;
    return [
      `${name}: ${figure.title}`,
      ...['keyway', ...types].map((column) =>
        columns[column] ? figure.format(figure.of(columns[column])) : '',
      ),
      ...verdict(target, target.value?.(columns, reports) ?? NaN),
      brokerCpuUs?.toFixed(2) ?? '',
      brokerPeakMb?.toFixed(0) ?? '',
    ];
  });
  const widths = titles.map((title, column) =>
    Math.max(title.length, ...rows.map((row) => row[column].length)),
  );
  const line = (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`;
  return [titles, widths.map((width) => '-'.repeat(width)), ...rows].map(line).join('\n');
}

function verdict({ text = '', atLeast = -Infinity, atMost = Infinity }, ratio) {
  if (Number.isNaN(ratio)) return ['', text, ''];
  return [`${ratio.toFixed(ratio < 5 ? 2 : 1)}x`, text, ratio >= atLeast && ratio <= atMost ? 'yes' : 'no'];
}
