// A list whose rows are on several nodes. Each filters and sorts its own, and sends as many as could be on the page.
import type { Context } from 'hono';
import type { Broker } from '../../broker/broker.ts';
import { Question } from '../../broker/question.ts';
import { Pacer } from '../../support/pacer.ts';
import { ITEM_STEPS } from '../json-stream.ts';
import { type Keyed, Listing, type Query, type Row } from './listing.ts';

interface Asked<Request> {
  readonly request: Request;
  readonly query: Query;
  readonly isPageable: boolean;
}

type SentRow = [key: Keyed['key'], group: string | undefined, name: string, json: string];

export class ClusterListing<Request> {
  readonly #broker: Broker;
  readonly #rowsOf: (request: Request) => Iterable<Row> | Promise<Iterable<Row>>;
  readonly #ask: (asked: Asked<Request>) => Promise<{ total: number; filtered: number; rows: SentRow[] }[]>;

  /** `rowsOf` gives those of the node that it runs on. */
  constructor(
    broker: Broker,
    kind: string,
    rowsOf: (request: Request) => Iterable<Row> | Promise<Iterable<Row>>,
  ) {
    this.#broker = broker;
    this.#rowsOf = rowsOf;
    this.#ask = new Question(kind, async (_, { request, query, isPageable }: Asked<Request>) => {
      const pacer = new Pacer(broker.clock);
      const listing = new Listing(query, isPageable, pacer);
      const { total, filtered, sorted } = await listing.choose(await rowsOf(request));
      const rows: SentRow[] = [];
      for (const { key, row } of sorted.slice(0, listing.end)) {
        rows.push([key, row.group, row.name, JSON.stringify(listing.columns(row.view()))]);
        if (pacer.step(ITEM_STEPS)) await pacer.pause();
      }
      return { total, filtered, rows };
    }).answerOn(broker);
  }

  list(c: Context, request: Request): Promise<Response> {
    return this.#answer(c, request, false);
  }

  /** It comes in pages if the request asks. */
  pages(c: Context, request: Request): Promise<Response> {
    return this.#answer(c, request, true);
  }

  async #answer(c: Context, request: Request, isPageable: boolean): Promise<Response> {
    const { cluster, clock } = this.#broker;
    const query = c.req.query();
    const listing = new Listing(query, isPageable, new Pacer(clock));
    if (!cluster.isShared) return listing.answer(c, await listing.choose(await this.#rowsOf(request)));
    const parts = await this.#ask({ request, query, isPageable });
    const keyed = parts.flatMap(({ rows }) =>
      rows.map(([key, group, name, json]) => ({
        key,
        row: { group, name, view: (): object => JSON.parse(json) },
      })),
    );
    return listing.answer(c, {
      total: parts.reduce((sum, { total }) => sum + total, 0),
      filtered: parts.reduce((sum, { filtered }) => sum + filtered, 0),
      sorted: await listing.sort(keyed),
    });
  }
}
