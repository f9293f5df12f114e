// RabbitMQ's second format of addresses: `/queues/Q`, `/exchanges/X` and `/exchanges/X/KEY`, each part percent-encoded.

export const MANAGEMENT_ADDRESS = '/management';

export interface Address {
  /** Empty for a queue, which is reached through the default exchange. */
  readonly exchange: string;
  readonly key: string;
  readonly isQueue: boolean;
}

export function queueAddress(name: string): string {
  return `/queues/${encodeSegment(name)}`;
}

export function parseAddress(text: string): Address | undefined {
  const [, queue, exchange, key = ''] =
    /^\/(?:queues\/([^/]+)|exchanges\/([^/]+)(?:\/([^/]*))?)$/.exec(text) ?? [];
  const name = decodeSegment(queue ?? exchange);
  if (name === undefined) return undefined;
  if (queue !== undefined) return { exchange: '', key: name, isQueue: true };
  const decoded = decodeSegment(key);
  return decoded === undefined ? undefined : { exchange: name, key: decoded, isQueue: false };
}

export function encodeSegment(text: string): string {
  return encodeURIComponent(text).replaceAll(
    /[!'()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`,
  );
}

export function decodeSegment(text: string | undefined): string | undefined {
  try {
    return text === undefined ? undefined : decodeURIComponent(text);
  } catch {
    return undefined;
  }
}
