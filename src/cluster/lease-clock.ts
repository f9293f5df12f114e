/** Smaller differences between the two clocks come from rounding, or from reading one after the other. */
const JITTER_MS = 5;

/**
 * Makes a reader of the time in milliseconds by which a node's lease runs out. The time never goes back. It takes every
 * forward step of the machine's clock, because `performance.now` stands still while a machine is suspended.
 */
export function newLeaseClock(): () => number {
  let wallOffset = Date.now() - performance.now();
  let lead = wallOffset;
  return () => {
    const elapsed = performance.now();
    const step = Date.now() - elapsed - wallOffset;
    if (Math.abs(step) > JITTER_MS) {
      wallOffset += step;
      lead += Math.max(0, step);
    }
    return elapsed + lead;
  };
}
