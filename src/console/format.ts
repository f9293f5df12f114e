const WHOLE = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const DAY = new Intl.DateTimeFormat('en-GB', { day: 'numeric', month: 'short' });

/** Characters that are invisible or reverse the text, and so could make one name pass for another. */
const UNSEEN = /[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\u2060\ufeff]/gu;

export const count = (value: number): string => WHOLE.format(value);
export const compact = (value: number): string => COMPACT.format(value);
export const clock = (time: number): string => CLOCK.format(time);

export function countOf(value: number | undefined, noun: string): string {
  const plural = `${noun.replace(/(?<![aeo])y$/, 'ie')}s`;
  return value === undefined
    ? `an unknown number of ${plural}`
    : `${count(value)} ${value === 1 ? noun : plural}`;
}

export function rate(value: number): string {
  if (value > 0 && value < 0.1) return '<0.1/s';
  return `${(value < 100 ? TENTHS : WHOLE).format(value)}/s`;
}

export function percent(value: number): string {
  if (value > 0 && value < 0.1) return '<0.1%';
  return value > 99.9 && value < 99.9999 ? '>99.9%' : `${TENTHS.format(value)}%`;
}

export function bytes(value: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${TENTHS.format(value / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** Gives the two largest units, as in `3h 20m`. */
export function duration(seconds: number): string {
  if (seconds < 10) return `${TENTHS.format(seconds)}s`;
  const whole = Math.floor(seconds);
  const parts = [
    [Math.floor(whole / 86_400), 'd'],
    [Math.floor(whole / 3600) % 24, 'h'],
    [Math.floor(whole / 60) % 60, 'm'],
    [whole % 60, 's'],
  ] as const;
  const first = parts.findIndex(([amount]) => amount > 0);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount > 0);
  return shown.map((part) => part.join('')).join(' ');
}

/** In the browser's time zone, with the day unless it is today. */
export function moment(time: number): string {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return isToday ? clock(time) : `${DAY.format(time)} ${clock(time)}`;
}

/** Writes invisible characters as `\uXXXX`, except those in `kept`. */
export function visible(text: string, kept = ''): string {
  return text.replace(UNSEEN, (each) =>
    kept.includes(each) ? each : `\\u${each.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A path cannot hold the default exchange's empty name. */
export const exchangeLabel = (name: string): string => name || 'amq.default';

export function sum<Item>(items: readonly Item[], amountOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}

/** A regular expression that matches this name alone. */
export const patternFor = (name: string): string => `^${name.replaceAll(/[\\^$.*+?()[\]{}|]/g, '\\$&')}$`;
