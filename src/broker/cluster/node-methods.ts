import type { NodeRequests } from './node-requests.ts';

type Methods<Target> = { [Name in keyof Target]: (...parameters: never[]) => unknown };

/** Calls the methods of an object that every node has, on any node. Parameters and results are plain data. */
export class NodeMethods<Target extends Methods<Target>> {
  readonly #node: string;
  readonly #requests: NodeRequests;
  readonly #kind: string;
  readonly #own: Target;

  constructor(node: string, requests: NodeRequests, kind: string, own: Target) {
    this.#node = node;
    this.#requests = requests;
    this.#kind = kind;
    this.#own = own;
    requests.answer(kind, ([name, parameters]: [keyof Target, never[]]) => own[name](...parameters));
  }

  /** Rejects with `MovedError` if the node is lost. */
  async call<Name extends keyof Target>(
    node: string,
    name: Name,
    ...parameters: Parameters<Target[Name]>
  ): Promise<Awaited<ReturnType<Target[Name]>>> {
    const result =
      node === this.#node
        ? this.#own[name](...parameters)
        : this.#requests.call(node, this.#kind, [name, parameters]).ended;
    return (await result) as Awaited<ReturnType<Target[Name]>>;
  }
}
