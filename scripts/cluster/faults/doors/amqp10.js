// AMQP 1.0, by rhea. Each channel is a connection.
import rhea from 'rhea';
import { LOGIN } from '../login.js';

const OFFSET_FILTER = 'rabbitmq:stream-offset-spec';

export function amqp10({ machine: { host, ports } }) {
  return async (_options, events) => {
    const container = rhea.create_container().on('error', () => {});
    const login = { username: LOGIN.user, password: LOGIN.password };
    const connection = container.connect({
      host,
      port: ports.amqp,
      ...login,
      reconnect: false,
      tcp_no_delay: true,
    });
    const lost = new Promise((resolve) => {
      for (const event of [
        'disconnected',
        'connection_close',
        'session_close',
        'sender_close',
        'receiver_close',
      ])
        connection.on(event, ({ error, sender, receiver }) => {
          const cause = error ?? (sender ?? receiver ?? connection).error;
          // rhea stops its timers only if the socket fails or ends.
          connection.socket.destroy(new Error(event));
          resolve(`${event} ${cause?.description ?? cause?.message}`);
        });
    });
    const opened = new Promise((resolve) => connection.on('connection_open', () => resolve()));
    const failure = await Promise.race([opened, lost]);
    if (failure !== undefined) throw new Error(failure);
    void lost.then(events.drop).then(events.end);

    let sender;
    return {
      send({ exchange, routingKey, key, body }) {
        sender ??= openSender(connection);
        const delivery = sender.send({
          to: `/exchanges/${exchange}/${routingKey}`,
          durable: true,
          application_properties: { key },
          body: rhea.message.data_section(body),
        });
        return new Promise((resolve, reject) => Object.assign(delivery, { resolve, reject }));
      },
      async consume({ queue, isReader }, { prefetch, arguments: args }, receive) {
        const receiver = connection.open_receiver({
          source: {
            address: `/queues/${queue}`,
            filter: isReader ? startAt(args['x-stream-offset']) : undefined,
          },
          properties: isReader ? undefined : args,
          credit_window: prefetch,
          autoaccept: false,
        });
        receiver.on('message', ({ message, delivery }) =>
          receive({
            body: message.body.content,
            offset: message.message_annotations?.['x-stream-offset'],
            redelivered: !message.first_acquirer,
            ack: () => delivery.accept(),
          }),
        );
      },
    };
  };
}

/** The link has no target, so each message names its own. */
function openSender(connection) {
  const sender = connection.open_sender({ target: {} }).on('accepted', ({ delivery }) => delivery.resolve());
  for (const outcome of ['released', 'rejected'])
    sender.on(outcome, ({ delivery }) => delivery.reject(new Error(outcome)));
  return sender;
}

function startAt(offset) {
  return { [OFFSET_FILTER]: rhea.types.wrap_described(rhea.types.wrap_ulong(offset), OFFSET_FILTER) };
}
