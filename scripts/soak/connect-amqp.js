import amqplib from 'amqplib';

/** An amqplib connection whose failure fails the scope. */
export async function connectAmqp(scope) {
  const options = { noDelay: true, signal: scope.signal, clientProperties: { connection_name: scope.name } };
  const connection = await amqplib.connect(scope.urls.amqp.href, options);
  return connection.on('error', scope.fail).on('close', (error) => error && scope.fail(error));
}
