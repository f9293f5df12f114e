// Every change goes through here: a button, a dialog that says what will happen, and then word of what did.
import { createPortal, type VNode } from 'preact';
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { reasonOf } from '../api/client.ts';
import { reloadAll } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { Store, useStore } from '../store.ts';
import { useSubmit, type Values } from './form.tsx';
import { Notice, type Parent } from './layout.tsx';

const OUTCOME_MS = 20_000;

const outcome = new Store<{ text: string; isFailure?: boolean } | undefined>(undefined);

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
    try {
      outcome.set({ text: await run(values).finally(reloadAll) });
      close();
    } catch (error) {
      if (dialog.current?.open) throw error;
      // It was hidden, or went with its row or page, so it cannot show the failure itself.
      outcome.set({ text: `'${label}' failed: ${reasonOf(error)}`, isFailure: true });
    }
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
    // A failure stays, since whoever hid its dialog may have looked away.
    const timer = said?.isFailure ? undefined : setTimeout(() => outcome.set(undefined), OUTCOME_MS);
    return () => clearTimeout(timer);
  }, [said]);
  return (
    <div class="outcome" role="status">
      {said && (
        <div>
          <p class={said.isFailure ? 'bad' : undefined}>{visible(said.text, said.isFailure ? '\n' : '')}</p>
          <button class="small" onClick={() => outcome.set(undefined)}>
            Dismiss
          </button>
        </div>
      )}
    </div>
  );
}
