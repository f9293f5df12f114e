/** The first number in `[from, to)` that `isPast`, or else `to`. `isPast` must hold for every number after that. */
export async function bisect(
  from: number,
  to: number,
  isPast: (at: number) => Promise<boolean>,
): Promise<number> {
  while (from < to) {
    const middle = Math.floor((from + to) / 2);
    if (await isPast(middle)) to = middle;
    else from = middle + 1;
  }
  return from;
}
