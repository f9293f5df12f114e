// Every change is made through an `Action`: a button, a dialog that says what will happen, and a note of the outcome.
import { type ComponentChildren, createContext, createPortal, type VNode } from 'preact';
import { useContext, useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { reasonOf } from '../api/client.ts';
import { reloadAll } from '../api/use-load.ts';
import { visible } from '../format.ts';
import { useSubmit, type Values } from './form.tsx';
import { Notice, type Parent } from './layout.tsx';

const OUTCOME_MS = 20_000;

type Outcome = { text: string; isFailure?: boolean } | undefined;

const OutcomeContext = createContext<(outcome: Outcome) => void>(() => {});

/** What a dry run found. */
export interface DryRunView {
  readonly view: ComponentChildren;
  /** How much the change would destroy of each thing. */
  readonly destroys: ReadonlyMap<string, number>;
  /** An offset or a time that keeps the change to what was counted. */
  readonly bound?: number | undefined;
}

export interface ActionProps extends Parent {
  readonly label: string;
  /** The dialog's heading, which names what the action is on. */
  readonly title: string;
  /** The label of the button that confirms, by default `label`. */
  readonly verb?: string;
  /** The action is destructive, so the focus starts on Cancel and Enter alone does not confirm. */
  readonly destroys?: boolean;
  readonly look?: 'primary' | 'small';
  readonly disabled?: boolean;
  /** A dry run to show before confirming: on opening if the dialog has no fields, and otherwise on submitting. */
  readonly preview?: (values: Values, bound?: number) => Promise<DryRunView>;
  /** Resolves with a sentence on what was done. */
  readonly run: (values: Values, shown?: DryRunView) => Promise<string>;
}

export function Action(props: ActionProps): VNode {
  const [isOpen, setOpen] = useState(false);
  // A page that refreshes may give the button another subject, which the open dialog has not counted.
  useLayoutEffect(() => setOpen(false), [props.title]);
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

function Dialog(props: ActionProps & { onClose: () => void }): VNode {
  const { label, title, verb = label, destroys, preview, run, children, onClose } = props;
  const dialog = useRef<HTMLDialogElement>(null);
  const cancel = useRef<HTMLButtonElement>(null);
  const heading = useId();
  const setOutcome = useContext(OutcomeContext);
  const [shown, setShown] = useState<DryRunView & { input: string; hasGrown: boolean }>();
  const close = (): void => dialog.current?.close();

  /** Repeats the dry run just before the change, since the dialog may have been open for a long time. */
  const wasPreviewed = async (values: Values): Promise<boolean> => {
    if (preview === undefined) return true;
    const input = JSON.stringify(values);
    const seen = shown?.input === input ? shown : undefined;
    const fresh = await preview(values, seen?.bound);
    // What grows all the time could otherwise never be confirmed, so the user is told once.
    const wasShown = ([name, amount]: [string, number]): boolean =>
      seen!.destroys.has(name) && (seen!.hasGrown || amount <= seen!.destroys.get(name)!);
    if (seen !== undefined && [...fresh.destroys].every(wasShown)) return true;
    if (seen !== undefined && !dialog.current?.open) throw new Error('it would do more than was shown.');
    setShown({ ...fresh, input, hasGrown: seen !== undefined });
    return false;
  };
  const { onSubmit, isBusy, failure } = useSubmit(async (values) => {
    try {
      if (!(await wasPreviewed(values))) return;
      setOutcome({ text: await run(values, shown).finally(reloadAll) });
      close();
    } catch (error) {
      if (dialog.current?.open) throw error;
      // The dialog was hidden, or was removed with its row or page, so it cannot show the failure itself.
      setOutcome({ text: `'${label}' failed: ${reasonOf(error)}`, isFailure: true });
    }
  });
  useLayoutEffect(() => {
    dialog.current!.showModal();
    const form = cancel.current!.form!;
    if (preview !== undefined && form.querySelector('[name]') === null) form.requestSubmit();
  }, []);
  useLayoutEffect(() => {
    if (shown?.destroys.size) cancel.current!.focus();
  }, [shown]);
  // A long form would otherwise hide the answer below its fields.
  useLayoutEffect(() => {
    if (shown !== undefined || failure) dialog.current!.scrollTop = dialog.current!.scrollHeight;
  }, [shown, failure]);

  const awaitsPreview = preview !== undefined && shown === undefined;
  const isDestructive = !awaitsPreview && (destroys || Boolean(shown?.destroys.size));
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <form onSubmit={onSubmit} onInput={() => setShown(undefined)}>
        <h2 id={heading}>{visible(title)}</h2>
        {children}
        {shown?.view}
        {shown?.hasGrown && (
          <Notice tone="bad">
            Nothing was changed, since it would do more than was shown. These counts are new. If they are
            still growing, confirming again also covers what is added to them meanwhile.
          </Notice>
        )}
        {failure && <Notice tone="bad">{failure}</Notice>}
        <footer class="actions">
          <button ref={cancel} type="button" autofocus={destroys} onClick={close}>
            {isBusy && !awaitsPreview ? 'Hide' : 'Cancel'}
          </button>
          <button class={isDestructive ? 'primary destroys' : 'primary'} aria-disabled={isBusy}>
            {isBusy ? 'Working…' : awaitsPreview ? 'Preview' : verb}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** Shows how the actions inside it ended. An outcome ends with this component, and so with the login. */
export function Outcomes({ children }: Parent): VNode {
  const [said, setOutcome] = useState<Outcome>(undefined);
  useLayoutEffect(() => {
    // A failure stays until it is dismissed, since the user who hid the dialog may have looked away.
    const timer = said?.isFailure ? undefined : setTimeout(() => setOutcome(undefined), OUTCOME_MS);
    return () => clearTimeout(timer);
  }, [said]);
  return (
    <OutcomeContext.Provider value={setOutcome}>
      {children}
      <div class="outcome" role="status">
        {said && (
          <div>
            <p class={said.isFailure ? 'bad' : undefined}>{visible(said.text, said.isFailure ? '\n' : '')}</p>
            <button class="small" onClick={() => setOutcome(undefined)}>
              Dismiss
            </button>
          </div>
        )}
      </div>
    </OutcomeContext.Provider>
  );
}
