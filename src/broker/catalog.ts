import type { DurableMap } from '../storage/durable-map.ts';

/** How a catalog's item stands in the topology's map. */
export interface CatalogEntry {
  readonly kind: 'item';
  /** Empty for what belongs to the whole broker. */
  readonly vhost: string;
  readonly catalog: string;
  readonly key: string;
  readonly value: unknown;
}

/** Plain JSON values by name, such as users or policies. A change is durable once the topology has synced. */
export class Catalog<Value> {
  readonly #map: DurableMap;
  readonly #vhost: string;
  readonly #name: string;
  readonly #items: Map<string, Value>;

  constructor(map: DurableMap, vhost: string, name: string, items: Map<string, Value>) {
    this.#map = map;
    this.#vhost = vhost;
    this.#name = name;
    this.#items = items;
  }

  get items(): ReadonlyMap<string, Value> {
    return this.#items;
  }

  get(key: string): Value | undefined {
    return this.#items.get(key);
  }

  /** Returns whether the key is new. */
  set(key: string, value: Value): boolean {
    const isNew = !this.#items.has(key);
    this.#items.set(key, value);
    this.#map.set(this.#keyOf(key), {
      kind: 'item',
      vhost: this.#vhost,
      catalog: this.#name,
      key,
      value,
    } satisfies CatalogEntry);
    return isNew;
  }

  /** Returns whether the key was there. */
  delete(key: string): boolean {
    this.#map.delete(this.#keyOf(key));
    return this.#items.delete(key);
  }

  #keyOf(key: string): string {
    return JSON.stringify(['item', this.#vhost, this.#name, key]);
  }
}

/** All of a broker's catalogs. */
export class Catalogs {
  readonly #map: DurableMap;
  readonly #byVhost = new Map<string, Map<string, Map<string, unknown>>>();

  constructor(map: DurableMap, stored: Iterable<CatalogEntry>) {
    this.#map = map;
    for (const { vhost, catalog, key, value } of stored) this.#itemsOf(vhost, catalog).set(key, value);
  }

  open<Value>(name: string, vhost = ''): Catalog<Value> {
    return new Catalog(this.#map, vhost, name, this.#itemsOf(vhost, name) as Map<string, Value>);
  }

  dropAllOf(vhost: string): void {
    for (const name of this.#byVhost.get(vhost)?.keys() ?? []) {
      const catalog = this.open(name, vhost);
      for (const key of catalog.items.keys()) catalog.delete(key);
    }
    this.#byVhost.delete(vhost);
  }

  #itemsOf(vhost: string, name: string): Map<string, unknown> {
    const catalogs = this.#byVhost.get(vhost) ?? new Map<string, Map<string, unknown>>();
    const items = catalogs.get(name) ?? new Map<string, unknown>();
    this.#byVhost.set(vhost, catalogs.set(name, items));
    return items;
  }
}
