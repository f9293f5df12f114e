import { render, type VNode } from 'preact';
import { token } from './api/client.ts';
import { currentGrant } from './api/oauth.ts';
import { Login } from './login.tsx';
import { Shell } from './shell.tsx';
import { useStore } from './store.ts';

function Console(): VNode {
  const login = useStore(token);
  // A renewed token is the same login, so open forms stay as they are.
  return login === '' ? <Login /> : <Shell key={currentGrant()?.id ?? login} />;
}

render(<Console />, document.getElementById('console')!);
