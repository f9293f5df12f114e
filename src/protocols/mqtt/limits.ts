// docs/reference/limits.md lists these limits.

/** With the prefix and the suffix of the session's queue, this makes a name of 255 bytes. */
export const LONGEST_CLIENT_ID = 233;
export const MOST_TOPIC_LEVELS = 256;
export const LONGEST_FILTER = 4096;
/** For each session. The shared subscriptions count toward both. */
export const MOST_SUBSCRIPTIONS = 1000;
export const MOST_SHARED_SUBSCRIPTIONS = 100;
/** All the properties of one packet. */
export const MOST_PROPERTY_BYTES = 0xffff;
/** Any packet but a PUBLISH, once the client has logged in. */
export const LARGEST_REQUEST = 256 << 10;
/** In each direction. */
export const MOST_TOPIC_ALIASES = 16;
/** Unacknowledged messages of QoS 1 and 2, in each direction. */
export const RECEIVE_MAXIMUM = 1024;
