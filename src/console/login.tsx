import type { VNode } from 'preact';
import { hasExpired, logIn } from './api/client.ts';
import { Field, useSubmit } from './parts/form.tsx';
import { Notice } from './parts/layout.tsx';
import { useStore } from './store.ts';

const ADVICE: Partial<Record<string, string>> = {
  'Login failed': "Wrong user or password. The user 'guest' can log in only from the broker's own machine.",
  'Not management user': 'This user has no tag that lets it use the console, such as management.',
};

export function Login(): VNode {
  const { onSubmit, isBusy, failure } = useSubmit(({ user, password }) => logIn(user, password));
  const isBack = useStore(hasExpired);
  return (
    <main class="login">
      <form class="card" onSubmit={onSubmit}>
        <h1 class="brand">
          <img src="icon.svg" alt="" />
          Keyway
        </h1>
        {isBack && !failure && <Notice>Your login has ended. Log in again to go on where you were.</Notice>}
        <Field label="User" name="user" autocomplete="username" required autofocus />
        <Field label="Password" name="password" type="password" autocomplete="current-password" />
        {failure && <Notice tone="bad">{ADVICE[failure] ?? failure}</Notice>}
        <button class="primary" disabled={isBusy}>
          Log in
        </button>
      </form>
    </main>
  );
}
