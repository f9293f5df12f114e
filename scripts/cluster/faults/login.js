/** guest is admitted from loopback only. */
export const LOGIN = { user: 'proof', password: 'only-inside-the-namespace' };

export function urlOf({ host, ports }, vhost = '/') {
  return `amqp://${LOGIN.user}:${LOGIN.password}@${host}:${ports.amqp}/${encodeURIComponent(vhost)}`;
}

/** Makes a request of a machine's HTTP API, which must succeed. */
export async function fetchFrom({ host, ports }, method, path, body) {
  const authorization = `Basic ${btoa(`${LOGIN.user}:${LOGIN.password}`)}`;
  const headers = { authorization, 'content-type': 'application/json' };
  const response = await fetch(`http://${host}:${ports.http}${path}`, { method, headers, body });
  if (!response.ok) throw new Error(`${method} ${path} gave ${response.status}: ${await response.text()}`);
  return response;
}
