// Every time that membership depends on. Only the first group bears on safety: docs/internals/cluster.md has the argument.
// Silence is counted in a node's own ticks, so that its own pause does not make other nodes seem silent.

export const TICK_MS = 250;

const ticksIn = (ms: number): number => ms / TICK_MS;

/** A node stops echoing another after this long. */
export const SILENT_AFTER_TICKS = ticksIn(3000);
/** Shorter than that silence by a tick, which may come just after a heartbeat, and by a tick for clocks that drift. */
export const ECHO_LASTS_MS = (SILENT_AFTER_TICKS - 2) * TICK_MS;
/** The longest election in JetStream. */
export const ELECTION_MS = 9000;
/** Outlasts an election, so that the loss of one NATS server stops no node. */
export const RENEWAL_LASTS_MS = ELECTION_MS + 3000;
/** The extra 1% allows for clocks that run at slightly different rates. */
export const REVOKE_AFTER_MS = 1.01 * RENEWAL_LASTS_MS;

/** Long enough to hear every running node. */
export const LISTEN_MS = 4 * TICK_MS;
export const RENEW_EVERY_TICKS = ticksIn(1000);
/** A renewal is overdue soon enough for a node to reach another NATS server before its echoes run out. */
export const OVERDUE_AFTER_MS = 200;
/** A node that JetStream serves renews its lease several times within this time. */
export const RECENT_RENEWAL_MS = 5000;
/** Outlasts a brief cut, during which a bid for the topology lock would wait in a socket and land as the cut heals. */
export const ALONE_FOR_TICKS = ticksIn(7000);
/** The silence that is allowed to a node which has said that it is about to begin a long turn. */
export const BUSY_FOR_TICKS = ticksIn(120_000);
/** Longer than a cluster takes to get over a machine's loss. After that, clients are better off elsewhere. */
export const LONGEST_CUT_OFF_TICKS = ticksIn(RENEWAL_LASTS_MS) + SILENT_AFTER_TICKS;
export const DETOUR_EVERY_TICKS = ticksIn(2000);
