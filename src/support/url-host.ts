/** A URL's host as a socket takes it, which for an IPv6 address is without the brackets. */
export function hostOf({ hostname }: URL): string {
  return hostname.replaceAll(/[[\]]/g, '');
}
