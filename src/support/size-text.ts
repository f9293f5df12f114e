/** The bytes in a size such as 1048576, 500MB or 2GiB. Undefined for any other text. */
export function parseSize(text: string): number | undefined {
  const [, number, prefix = '', binary] = /^\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i)?b|b)?\s*$/i.exec(text) ?? [];
  const bytes = Number(number) * (binary ? 1024 : 1000) ** ' kmgt'.indexOf(prefix.toLowerCase());
  return prefix !== '' || Number.isInteger(bytes) ? Math.floor(bytes) : undefined;
}

/** RabbitMQ also takes a unit without its B: `1G` is 1GB, and `1Gi` is 1GiB. */
export function parseRabbitmqSize(text: string): number | undefined {
  return parseSize(text.replace(/[kmgt]i?$/i, '$&B'));
}
