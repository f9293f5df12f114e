import { render, type VNode } from 'preact';
import { token } from './api/client.ts';
import { Login } from './login.tsx';
import { Shell } from './shell.tsx';
import { useStore } from './store.ts';

function Console(): VNode {
  const login = useStore(token);
  return login === '' ? <Login /> : <Shell key={login} />;
}

render(<Console />, document.getElementById('console')!);
