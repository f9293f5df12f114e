// A network namespace for each machine, joined by a bridge in this process's own namespace. The namespaces have no
// names and no way out, and last only as long as their processes, so a run leaves nothing behind.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { run } from '../../bench/processes.js';
import { USUAL_PORTS } from '../ports.js';

/** Runs a command in a new namespace, with the right to make more. */
export const UNSHARE = ['unshare', ...(process.getuid?.() === 0 ? [] : ['--map-root-user']), '--net'];

/** Frames that are sent to this address vanish without an error, as on a broken cable. */
const NOBODY = '02:00:00:00:00:ff';

/** This process's address, which every machine reaches through every fault. */
export const OWN_HOST = '10.0.0.254';

let placeCount = 0;

const exec = ([program, ...parameters]) => run([program, ...parameters].join(' '), program, parameters);
const ip = (enter, words) => exec([...enter, 'ip', ...words.split(' ')]);

export async function requireNamespaces() {
  await ip(UNSHARE, 'link add bridge0 type bridge').catch((error) => {
    throw new Error(
      'the fault run needs Linux with util-linux and iproute2, and either root or unprivileged user ' +
        `namespaces (in a container, CAP_SYS_ADMIN and CAP_NET_ADMIN): ${error.message}`,
    );
  });
}

/** Gives the places for `Cluster.prepare`. This process must have been started under `UNSHARE`. */
export async function buildNetwork(count) {
  if (Object.keys(networkInterfaces()).length > 0) throw new Error('this is not a new network namespace');
  await ip([], 'link add bridge0 type bridge');
  await bringUp([], 'bridge0', OWN_HOST);
  const places = [];
  while (places.length < count) places.push(await addPlace());
  return places;
}

/** Gives the place for one more machine, on the network that `buildNetwork` has made. */
export async function addPlace() {
  const number = ++placeCount;
  const [host, cable] = [`10.0.0.${number}`, `cable${number}`];
  const pid = await holdNamespace();
  const enter = ['nsenter', `--net=/proc/${pid}/ns/net`];
  await ip([], `link add ${cable} type veth peer name eth0 netns ${pid}`);
  await ip([], `link set ${cable} master bridge0 up`);
  await bringUp(enter, 'eth0', host);
  return { name: String.fromCodePoint('a'.codePointAt(0) + number - 1), host, ports: USUAL_PORTS, enter };
}

/** Each link is a pair of machines. This process goes on reaching all of them. */
export const cut = (links) =>
  atBothEnds(links, (peer) => `neighbour replace ${peer} dev eth0 lladdr ${NOBODY} nud permanent`);

export const mend = (links) => atBothEnds(links, (peer) => `neighbour delete ${peer} dev eth0`);

/** Cuts a machine's NATS server off from the other servers, but not from the nodes. */
export const cutRoutes = (machine) => ruleForRoutes(machine, 'add');

export const mendRoutes = (machine) => ruleForRoutes(machine, 'delete');

async function ruleForRoutes({ enter, ports }, verb) {
  for (const end of ['sport', 'dport'])
    await ip(enter, `rule ${verb} ipproto tcp ${end} ${ports.route} blackhole`);
}

function atBothEnds(links, command) {
  const ends = links.flatMap((link) => [link, link.toReversed()]);
  return Promise.all(ends.map(([machine, peer]) => ip(machine.enter, command(peer.host))));
}

async function bringUp(enter, device, address) {
  await ip(enter, `address add ${address}/24 dev ${device}`);
  for (const each of ['lo', device]) await ip(enter, `link set ${each} up`);
}

/**
 * The process that holds the namespace prints once it is inside, and ends when this process ends and so closes its
 * input.
 */
async function holdNamespace() {
  const holder = spawn('unshare', ['--net', 'cat'], { stdio: ['pipe', 'pipe', 'inherit'], detached: true });
  holder.stdin.write('\n');
  await once(holder.stdout, 'data');
  return holder.pid;
}
