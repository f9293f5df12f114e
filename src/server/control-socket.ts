import { once } from 'node:events';
import { lstatSync, unlinkSync } from 'node:fs';
import { connect, createServer, type Server } from 'node:net';
import type { Door } from '../protocols/shared/listener.ts';
import { describeError, hasErrorCode } from '../support/errors.ts';

const ENDS = { peerHost: 'control-socket', peerPort: 0, host: 'localhost', port: 0, isLoopback: true };
/** Leaves the owner's rights alone, since the mask also holds for a directory that another thread makes meanwhile. */
const OWNER_ONLY = 0o077;
/** The kernel would cut a longer path short. */
const LONGEST_PATH_BYTES = 103;

/** Gives `door` the clients of a Unix socket that only the broker's user, and root, can open. */
export async function openControlSocket(path: string, door: Door): Promise<Server> {
  const server = createServer({ pauseOnConnect: true }, (socket) =>
    door.serve({ socket: socket.on('error', () => {}), ends: ENDS }),
  );
  try {
    if (Buffer.byteLength(path) > LONGEST_PATH_BYTES)
      throw new Error(`its path has over ${LONGEST_PATH_BYTES} bytes`);
    if (await isAbandoned(path)) unlinkSync(path);
    // A `chmod` would come too late for a client that had connected already.
    const usual = process.umask(OWNER_ONLY);
    server.listen({ path, exclusive: true });
    process.umask(usual);
    await once(server, 'listening');
  } catch (error) {
    throw new Error(`cannot open the control socket ${path}: ${describeError(error)}`, { cause: error });
  }
  return server.on('error', () => {});
}

/** A broker that was killed leaves its socket's file behind. */
async function isAbandoned(path: string): Promise<boolean> {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return false;
  const probe = connect({ path });
  return once(probe, 'connect')
    .then(
      () => false,
      (error: unknown) => hasErrorCode(error, 'ECONNREFUSED'),
    )
    .finally(() => probe.destroy());
}
