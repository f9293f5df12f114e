// What an HTTP request's headers say of where it comes from.

const LOOPBACK_HOST = /^(localhost|127(\.\d+){3}|\[::1])(:\d+)?$/i;

type HeaderOf = (name: string) => string | undefined;

/** Whether a browser sent the request for a page that this port did not serve. */
export function isFromOtherSite(header: HeaderOf): boolean {
  const origin = header('origin');
  const site = header('sec-fetch-site') ?? 'none';
  const isOwn = origin === undefined || URL.parse(origin)?.host === header('host');
  return !isOwn || (site !== 'none' && site !== 'same-origin');
}

/** A remote client's request can come from loopback: through a proxy, or from a page whose host name resolves here. */
export function isDirect(header: HeaderOf): boolean {
  const isForwarded = (header('forwarded') ?? header('x-forwarded-for')) !== undefined;
  return !isForwarded && LOOPBACK_HOST.test(header('host') ?? '');
}
