// Every change goes through here: a button, a dialog that says what will happen, and then word of what did.
import { createPortal, type VNode } from 'preact';
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { reloadAll } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { Store, useStore } from '../store.ts';
import { useSubmit, type Values } from './form.tsx';
import { Notice, type Parent } from './layout.tsx';

const OUTCOME_MS = 20_000;

const outcome = new Store('');

interface ActionProps extends Parent {
  readonly label: string;
  /** The dialog's heading. */
  readonly title: string;
  /** The label of the button that goes ahead, if it is not `label`. */
  readonly verb?: string;
  /** It destroys something, so Enter alone does not go ahead. */
  readonly destroys?: boolean;
  readonly look?: 'primary' | 'small';
  readonly disabled?: boolean;
  /** Resolves with a sentence on what was done. */
  readonly run: (values: Values) => Promise<string>;
}

export function Action(props: ActionProps): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button
        type="button"
        class={`${props.look ?? ''} ${props.destroys ? 'destroys' : ''}`}
        disabled={props.disabled && !isOpen}
        aria-haspopup="dialog"
        onClick={() => setOpen(true)}
      >
        {props.label}
      </button>
      {/* Outside its row, since a modal dialog closes when a list moves it. */}
      {isOpen && createPortal(<Dialog {...props} onClose={() => setOpen(false)} />, document.body)}
    </>
  );
}

function Dialog({
  label,
  title,
  verb,
  destroys,
  run,
  children,
  onClose,
}: ActionProps & { onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const close = (): void => dialog.current?.close();
  useLayoutEffect(() => dialog.current!.showModal(), []);
  const { onSubmit, isBusy, failure } = useSubmit(async (values) => {
    outcome.set(await run(values).finally(reloadAll));
    close();
  });
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <form onSubmit={onSubmit}>
        <h2 id={heading}>{visible(title)}</h2>
        {children}
        {failure && <Notice tone="bad">{failure}</Notice>}
        <footer class="actions">
          <button type="button" autofocus={destroys} onClick={close}>
            {isBusy ? 'Hide' : 'Cancel'}
          </button>
          <button class={destroys ? 'primary destroys' : 'primary'} aria-disabled={isBusy}>
            {isBusy ? 'Working…' : (verb ?? label)}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

export function Outcome(): VNode {
  const said = useStore(outcome);
  useLayoutEffect(() => {
    const timer = setTimeout(() => outcome.set(''), OUTCOME_MS);
    return () => clearTimeout(timer);
  }, [said]);
  return (
    <div class="outcome" role="status">
      {said && (
        <div>
          <p>{visible(said)}</p>
          <button class="small" onClick={() => outcome.set('')}>
            Dismiss
          </button>
        </div>
      )}
    </div>
  );
}
