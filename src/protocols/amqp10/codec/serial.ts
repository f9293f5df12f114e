// Transfers, deliveries and credit are counted in 32 bits, which wrap.

/** How far `to` is ahead of `from`. It is negative if `to` is behind. */
export function distance(from: number, to: number): number {
  return (to - from) | 0;
}

/** The count, at or below `next`, that has these low 32 bits. */
export function unwrapped(id: number, next: number): number {
  return next - ((next - id) >>> 0);
}

/** What is left of an `allowance` that a peer gave when it had seen `seen` of the `sent` transfers or deliveries. */
export function leftOf(allowance: number, seen: number, sent: number): number {
  return Math.max(0, allowance - Math.max(0, distance(seen, sent)));
}
