/** Pulsar's own limit on what a consumer of a shared subscription may hold, unless a policy says otherwise. */
export const MOST_UNACKED = 50_000;
