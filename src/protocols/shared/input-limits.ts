/** What one connection may have sent that the broker cannot store yet, on top of one message of the largest size. */
export const MOST_UNCOMMITTED_BYTES = 256 << 20;
