import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { finishSingleSignOn, hasExpired, logIn, reasonOf, RequestError } from './api/client.ts';
import { fetchBrowserLogin, isBackFromProvider, leaveForProvider } from './api/oauth.ts';
import { visible } from './format.ts';
import { InputField, useSubmit } from './parts/form.tsx';
import { Notice } from './parts/layout.tsx';
import { useStore } from './store.ts';

const WRONG_PASSWORD =
  "Wrong user or password. The user 'guest' can log in only from the broker's own machine.";
const WRONG_TOKEN = "The broker refused the identity provider's token. The broker's log says why.";

function withAdvice(error: unknown, whenRefused: string): never {
  const { error: code, required_tag: tag } = error instanceof RequestError ? error.body : {};
  if (code === 'not_authorized') throw new Error(whenRefused);
  if (tag !== undefined)
    throw new Error('This user has no tag that lets it use the console, such as management.');
  throw error;
}

export function Login(): VNode {
  const { onSubmit, isBusy, failure } = useSubmit(({ user, password }) =>
    logIn(user, password).catch((error: unknown) => withAdvice(error, WRONG_PASSWORD)),
  );
  const isBack = useStore(hasExpired);
  return (
    <main class="login">
      <form class="card" onSubmit={onSubmit}>
        <h1 class="brand">
          <img src="icon.svg" alt="" />
          Keyway
        </h1>
        {isBack && !failure && <Notice>Your login has ended. Log in again to go on where you were.</Notice>}
        <InputField label="User" name="user" autocomplete="username" required autofocus />
        <InputField label="Password" name="password" type="password" autocomplete="current-password" />
        {failure && <Notice tone="bad">{failure}</Notice>}
        <button class="primary" disabled={isBusy}>
          Log in
        </button>
        <SingleSignOn />
      </form>
    </main>
  );
}

/** Shows nothing unless the broker has an identity provider for the console. */
function SingleSignOn(): VNode {
  const [isOffered, setOffered] = useState(false);
  const [{ isBusy, failure }, setProgress] = useState({ isBusy: false, failure: '' });
  const run = (step: () => Promise<void>): void => {
    setProgress({ isBusy: true, failure: '' });
    step()
      .catch((error: unknown) => withAdvice(error, WRONG_TOKEN))
      .then(
        () => setProgress({ isBusy: false, failure: '' }),
        (error: unknown) => setProgress({ isBusy: false, failure: visible(reasonOf(error)) }),
      );
  };
  useEffect(() => {
    if (isBackFromProvider()) run(finishSingleSignOn);
    fetchBrowserLogin().then(
      (login) => setOffered(login !== null),
      // The password form reports a broker that does not answer.
      () => {},
    );
  }, []);
  return (
    <>
      {failure && <Notice tone="bad">{failure}</Notice>}
      {isOffered && (
        <button type="button" disabled={isBusy} onClick={() => run(leaveForProvider)}>
          Use single sign-on
        </button>
      )}
    </>
  );
}
