/**
 * Puts exchanges in an order in which each comes after all the exchanges that it feeds. `feeds` gives the exchanges that
 * each passes messages to. An exchange that is in a cycle, or that leads to a cycle, has no such place and is left out.
 */
export function downstreamFirst(feeds: ReadonlyMap<string, ReadonlySet<string>>): string[] {
  const feeders = new Map(Array.from(feeds.keys(), (exchange) => [exchange, [] as string[]]));
  const awaited = new Map<string, number>();
  const order: string[] = [];
  for (const [exchange, targets] of feeds) {
    const others = [...targets].filter((target) => target !== exchange && feeds.has(target));
    for (const target of others) feeders.get(target)!.push(exchange);
    awaited.set(exchange, others.length);
    if (others.length === 0) order.push(exchange);
  }
  for (const exchange of order) {
    for (const feeder of feeders.get(exchange)!) {
      awaited.set(feeder, awaited.get(feeder)! - 1);
      if (awaited.get(feeder) === 0) order.push(feeder);
    }
  }
  return order;
}
