import type { ComponentChildren, VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import { RequestError, isRefusal, NO_ANSWER, reasonOf } from '../api/client.ts';
import { currentOf, type Load } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { hrefOf, useRoute } from '../route.ts';

export type Tone = 'good' | 'warn' | 'bad';

export interface Parent {
  readonly children?: ComponentChildren;
}

interface Titled extends Parent {
  readonly title: string;
  readonly note?: ComponentChildren;
  readonly actions?: ComponentChildren;
}

export function Page({ title, note, actions, children }: Titled): VNode {
  useEffect(() => void (document.title = `${visible(title)} · Keyway`), [title]);
  return (
    <>
      <header class="page-head">
        <div>
          <h1>
            <bdi>{visible(title)}</bdi>
          </h1>
          {note && <p class="note">{note}</p>}
        </div>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </>
  );
}

export function Card({ title, note, actions, children }: Titled): VNode {
  return (
    <section class="card" aria-label={title}>
      <header>
        <div>
          <h2>{visible(title)}</h2>
          {note && <p class="note">{note}</p>}
        </div>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export type Tab = [title: string, draw: () => VNode];

/** Each tab has a URL of its own. The first tab is the default. */
export function Tabs({ tabs }: { tabs: Record<string, Tab> }): VNode {
  const route = useRoute();
  const names = Object.keys(tabs);
  const shown = names.find((name) => name === route.options.tab) ?? names[0];
  return (
    <>
      <nav class="tabs" aria-label="Views">
        {names.map((tab) => (
          <a
            href={hrefOf({ ...route, options: tab === names[0] ? {} : { tab } })}
            aria-current={tab === shown ? 'page' : undefined}
          >
            {tabs[tab][0]}
          </a>
        ))}
      </nav>
      <div class="stack" key={shown}>
        {tabs[shown][1]()}
      </div>
    </>
  );
}

export function Figure(props: {
  label: string;
  value: string;
  note?: ComponentChildren;
  tone?: Tone;
}): VNode {
  return (
    <div class="figure">
      <dt>{props.label}</dt>
      <dd class={`value ${props.tone ?? ''}`}>{props.value}</dd>
      <dd class="note">{props.note}</dd>
    </div>
  );
}

export function Badge({ tone, children }: Parent & { tone?: Tone }): VNode {
  return <span class={`badge ${tone ?? ''}`}>{children}</span>;
}

export function PercentBar({ percent, tone }: { percent: number; tone?: Tone }): VNode {
  return (
    <span class={`meter ${tone ?? ''}`} aria-hidden="true">
      <span style={{ width: `${Math.min(100, percent)}%` }} />
    </span>
  );
}

export function Notice({ tone, children }: Parent & { tone?: Tone }): VNode {
  return (
    <div class={`notice ${tone ?? ''}`} role={tone === 'bad' ? 'alert' : undefined}>
      {children}
    </div>
  );
}

export function Empty({ children }: Parent): VNode {
  return <p class="empty">{children}</p>;
}

interface LoadedProps<Data> {
  readonly load: Load<Data>;
  /** The text to show for a 404. */
  readonly missing?: string;
  readonly children: (data: Data) => ComponentChildren;
}

/** Draws an answer, or says why there is none. */
export function Loaded<Data>({ load, missing, children }: LoadedProps<Data>): VNode {
  const { error } = load;
  const data = currentOf(load);
  const status = error instanceof RequestError ? error.status : undefined;
  if (data !== undefined) return <>{children(data)}</>;
  if (error === undefined) return <p class="empty loading">Loading…</p>;
  if (status === NO_ANSWER) return <Empty>Waiting for the broker to answer.</Empty>;
  const reason = visible(reasonOf(error));
  if (isRefusal(error)) return <Notice tone="warn">You are not allowed to see this. {reason}</Notice>;
  if (status === 404)
    return <Notice tone="warn">{missing ?? 'It does not exist, or no longer does.'}</Notice>;
  return <Notice tone="bad">{reason}</Notice>;
}
