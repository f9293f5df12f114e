import { useEffect, useRef, useState } from 'preact/hooks';
import { Store, useStore } from '../store.ts';
import { get, NO_ANSWER, RequestError } from './client.ts';

const LIVE_MS = 2500;
/** The interval for requests that make the broker read messages, or go through every queue. */
export const SLOW_MS = 10_000;
export const ONCE = Infinity;
/** A slow request is repeated less often, so that watching a struggling broker adds little to its load. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 60_000;
/** A changed request waits this long, so that typing does not send a request for each key. */
const TYPING_MS = 150;

export interface Load<Data> {
  /** The latest answer, which stays through a failure and while a new request is under way. */
  readonly data?: Data;
  readonly error?: unknown;
  /** Whether `data` and `error` are those of the current request. */
  readonly isCurrent: boolean;
}

/** The latest answer, unless the broker has since refused the request. While the broker is unreachable, the answer stays. */
export function currentOf<Data>({ data, error }: Load<Data>): Data | undefined {
  return error === undefined || (error instanceof RequestError && error.status === NO_ANSWER)
    ? data
    : undefined;
}

const changes = new Store(0);

/** Makes everything on the page load again at once. */
export function reloadAll(): void {
  changes.set(changes.value + 1);
}

document.addEventListener('visibilitychange', () => document.hidden || reloadAll());

/** Polls `ask` while the tab is shown. A new `requestKey` aborts the request under way. */
export function useLoad<Data>(
  requestKey: string,
  ask: (signal: AbortSignal) => Promise<Data>,
  everyMs: number,
): Load<Data> {
  const [state, setState] = useState<{ requestKey?: string; data?: Data; error?: unknown }>({});
  const change = useStore(changes);
  const asked = useRef(requestKey);
  useEffect(() => {
    const stopping = new AbortController();
    const { signal } = stopping;
    const round = async (): Promise<void> => {
      const began = performance.now();
      const outcome = await ask(signal).then(
        (data) => ({ data, error: undefined }),
        (error: unknown) => ({ error }),
      );
      if (signal.aborted) return;
      setState((before) => ({ ...before, ...outcome, requestKey }));
      const rest = Math.min(LONGEST_REST_MS, REST_FACTOR * (performance.now() - began));
      const wait = outcome.error === undefined ? Math.max(everyMs, rest) : Math.min(everyMs, SLOW_MS);
      if (wait < ONCE) timer = setTimeout(() => document.hidden || void round(), wait);
    };
    let timer = setTimeout(() => void round(), asked.current === requestKey ? 0 : TYPING_MS);
    asked.current = requestKey;
    return () => {
      stopping.abort();
      clearTimeout(timer);
    };
  }, [requestKey, change]);
  return { data: state.data, error: state.error, isCurrent: state.requestKey === requestKey };
}

export function useGet<Data>(target: string, everyMs = LIVE_MS): Load<Data> {
  return useLoad(target, (signal) => get<Data>(target, signal), everyMs);
}
