// AMQP 1.0, through rhea.
import { once } from 'node:events';
import rhea from 'rhea';
import { connectAmqp } from '../connect-amqp.js';
import { ALL_READERS, newKey, quorum, STEADY_COUNT, STEADY_REST_MS, stream } from '../topology.js';

async function connect(scope) {
  const { hostname: host, port } = scope.urls.amqp;
  const container = rhea.create_container().on('error', scope.fail);
  const login = { username: 'guest', password: 'guest' };
  const connection = container.connect({ host, port, reconnect: false, tcp_no_delay: true, ...login });
  connection.on('disconnected', ({ error }) => scope.fail(error ?? new Error('disconnected')));
  // rhea stops its timers only if the socket fails or ends.
  scope.defer(() => connection.socket.destroy(new Error('the client has gone')));
  await once(connection, 'connection_open');
  return connection;
}

async function receive(scope, endpoint, queue) {
  const receiver = endpoint.open_receiver({ source: `/queues/${queue}`, credit_window: 100 });
  receiver.on('message', ({ message }) => scope.ledger.receive(queue, message.body.content));
  await once(receiver, 'receiver_open');
}

/** Sends on a link of its own. */
async function send(endpoint, target, bodies) {
  const sender = endpoint.open_sender({ target });
  await once(sender, 'sendable');
  await new Promise((resolve, reject) => {
    let left = bodies.length;
    sender.on('accepted', () => --left === 0 && resolve());
    for (const outcome of ['rejected', 'released'])
      sender.on(outcome, () => reject(new Error(`a message was ${outcome}`)));
    for (const body of bodies) sender.send({ durable: true, body: rhea.message.data_section(body) });
  });
  sender.close();
  await once(sender, 'sender_close');
}

export async function read(scope) {
  await receive(scope, await connect(scope), 'amqp10');
}

/** Links come and go on a session that stays. */
export async function publish(scope) {
  const connection = await connect(scope);
  await scope.repeat(STEADY_REST_MS, () =>
    scope.ledger.send(ALL_READERS, STEADY_COUNT, (bodies) =>
      send(connection, `/exchanges/amq.topic/${newKey()}`, bodies),
    ),
  );
}

export async function visit(scope) {
  const { name, ledger } = scope;
  const channel = await (await connectAmqp(scope)).createChannel();
  await channel.assertQueue(name, scope.pick([{}, quorum(), stream()]));
  const connection = await connect(scope);
  const session = connection.create_session();
  session.begin();
  await receive(scope, session, name);
  await ledger.roundTrip(name, 3, (bodies) => send(session, `/queues/${name}`, bodies));
  // The queue goes from under the receiver, or after its connection.
  if (scope.vanishes) session.on('receiver_error', () => {}).on('session_error', () => {});
  else {
    connection
      .removeAllListeners('disconnected')
      .on('disconnected', () => {})
      .close();
    await once(connection, 'connection_close');
  }
  await channel.deleteQueue(name);
}
