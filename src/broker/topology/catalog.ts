import type { DurableMap } from '../../storage/durable-map.ts';

/** A catalog's item as the topology's map stores it. */
export interface CatalogEntry {
  readonly kind: 'item';
  /** Empty for an item that belongs to the whole broker. */
  readonly vhost: string;
  readonly catalog: string;
  readonly key: string;
  readonly value: unknown;
}

/** Plain JSON values by name, such as users or policies. A change is durable once the topology has synced. */
export class Catalog<Value> {
  /** Called for each item that is restored, or that another node has set or deleted. */
  onForeignChange: (key: string) => void = () => {};
  readonly #map: DurableMap;
  readonly #vhost: string;
  readonly #name: string;
  readonly #items = new Map<string, Value>();

  constructor(map: DurableMap, vhost: string, name: string) {
    this.#map = map;
    this.#vhost = vhost;
    this.#name = name;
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
    this.#map.set(...this.entryFor(key, value));
    this.#items.set(key, value);
    return isNew;
  }

  /** An item as the map has it. */
  entryFor(key: string, value: Value): [key: string, entry: CatalogEntry] {
    return [this.#keyOf(key), { kind: 'item', vhost: this.#vhost, catalog: this.#name, key, value }];
  }

  /** Returns whether the key was there. */
  delete(key: string): boolean {
    this.#map.delete(this.#keyOf(key));
    return this.#items.delete(key);
  }

  /** Applies a change that the map has stored already. An undefined value deletes the item. */
  restore(key: string, value: Value | undefined): void {
    if (value === undefined) this.#items.delete(key);
    else this.#items.set(key, value);
    this.onForeignChange(key);
  }

  #keyOf(key: string): string {
    return JSON.stringify(['item', this.#vhost, this.#name, key]);
  }
}

/** All of a broker's catalogs. */
export class Catalogs {
  readonly #map: DurableMap;
  readonly #byVhost = new Map<string, Map<string, Catalog<unknown>>>();
  readonly #watchers = new Map<string, (vhost: string, key: string) => void>();

  constructor(map: DurableMap) {
    this.#map = map;
  }

  open<Value>(name: string, vhost = ''): Catalog<Value> {
    const catalogs = this.#byVhost.get(vhost) ?? new Map<string, Catalog<unknown>>();
    if (!catalogs.has(name)) {
      const catalog = new Catalog(this.#map, vhost, name);
      catalog.onForeignChange = (key) => this.#watchers.get(name)?.(vhost, key);
      this.#byVhost.set(vhost, catalogs.set(name, catalog));
    }
    return catalogs.get(name) as Catalog<Value>;
  }

  /** Takes the place of `onForeignChange` for the catalogs of this name in every virtual host, present or future. */
  watch(name: string, onForeignChange: (vhost: string, key: string) => void): void {
    this.#watchers.set(name, onForeignChange);
  }

  dropAllOf(vhost: string): void {
    for (const catalog of this.#byVhost.get(vhost)?.values() ?? [])
      for (const key of catalog.items.keys()) catalog.delete(key);
    this.#byVhost.delete(vhost);
  }
}
