import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.*;
import java.net.Socket;
import java.util.*;
import java.util.concurrent.*;

/** An order service on RabbitMQ's own Java client. */
public class AmqpClientApp {
  static final String PREFIX = System.getenv("NAME_PREFIX");
  static final int PATIENCE_MS = 20_000;

  public static void main(String[] args) throws Exception {
    try (Connection connection = factory().newConnection()) {
      deliversConfirmedOrdersInOrder(connection.createChannel());
      returnsUnroutableOrders(connection.createChannel());
      commitsAndRollsBack(connection.createChannel());
      answersByDirectReplyTo(connection.createChannel(), connection.createChannel());
    }
    recoversFromACutConnection();
  }

  static void deliversConfirmedOrdersInOrder(Channel channel) throws Exception {
    String orders = PREFIX + ".orders";
    channel.exchangeDeclare(orders, BuiltinExchangeType.TOPIC, false, true, null);
    channel.queueDeclare(orders, true, false, false, Map.of("x-queue-type", "quorum"));
    channel.queueBind(orders, orders, "order.*.paid");
    channel.confirmSelect();
    for (int id = 0; id < 500; id++) {
      var properties = MessageProperties.PERSISTENT_BASIC.builder().headers(Map.of("id", id)).build();
      channel.basicPublish(orders, "order.eu.paid", properties, bytes("paid " + id));
      channel.basicPublish(orders, "order.eu.placed", properties, bytes("placed " + id));
    }
    channel.waitForConfirmsOrDie(PATIENCE_MS);

    channel.basicQos(25);
    var deliveries = consume(channel, orders);
    for (int id = 0; id < 500; id++) {
      Delivery delivery = next(deliveries);
      expect("paid " + id, text(delivery.getBody()));
      expect(id, delivery.getProperties().getHeaders().get("id"));
      channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
    }
    expect(0L, channel.messageCount(orders));
    channel.queueDelete(orders);
  }

  static void returnsUnroutableOrders(Channel channel) throws Exception {
    var returns = new LinkedBlockingQueue<Return>();
    channel.addReturnListener(returns::add);
    channel.basicPublish("amq.direct", PREFIX + ".nowhere", true, null, bytes("lost"));
    Return returned = next(returns);
    expect(AMQP.NO_ROUTE, returned.getReplyCode());
    expect("lost", text(returned.getBody()));
  }

  static void commitsAndRollsBack(Channel channel) throws Exception {
    String ledger = channel.queueDeclare().getQueue();
    channel.txSelect();
    channel.basicPublish("", ledger, null, bytes("abandoned"));
    channel.txRollback();
    channel.basicPublish("", ledger, null, bytes("booked"));
    expect(null, channel.basicGet(ledger, true));
    channel.txCommit();
    expect("booked", text(channel.basicGet(ledger, true).getBody()));
    expect(null, channel.basicGet(ledger, true));
  }

  static void answersByDirectReplyTo(Channel server, Channel caller) throws Exception {
    String requests = server.queueDeclare().getQueue();
    DeliverCallback quote = (tag, request) -> {
      var asked = request.getProperties();
      var reply = new AMQP.BasicProperties.Builder().correlationId(asked.getCorrelationId()).build();
      server.basicPublish("", asked.getReplyTo(), reply, bytes("price of " + text(request.getBody())));
    };
    server.basicConsume(requests, true, quote, tag -> {});

    var params = new RpcClientParams().channel(caller).exchange("").routingKey(requests).timeout(PATIENCE_MS);
    try (var client = new RpcClient(params)) {
      for (String item : List.of("tea", "rice")) expect("price of " + item, client.stringCall(item));
    }
  }

  static void recoversFromACutConnection() throws Exception {
    var sockets = new LinkedBlockingQueue<Socket>();
    ConnectionFactory factory = factory();
    factory.setSocketConfigurator(sockets::add);
    factory.setNetworkRecoveryInterval(100);
    try (Connection connection = factory.newConnection()) {
      var recoveries = new LinkedBlockingQueue<Recoverable>();
      ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
        public void handleRecoveryStarted(Recoverable recovering) {}

        public void handleRecovery(Recoverable recovered) {
          recoveries.add(recovered);
        }
      });
      Channel channel = connection.createChannel();
      String shipments = channel.queueDeclare(PREFIX + ".shipments", true, false, false, null).getQueue();
      var deliveries = consume(channel, shipments);
      channel.basicPublish("", shipments, null, bytes("parcel"));
      expect(false, next(deliveries).getEnvelope().isRedeliver());

      next(sockets).close();
      next(recoveries);
      Delivery again = next(deliveries);
      expect("parcel", text(again.getBody()));
      expect(true, again.getEnvelope().isRedeliver());
      channel.queueDelete(shipments);
    }
  }

  static ConnectionFactory factory() throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    return factory;
  }

  static BlockingQueue<Delivery> consume(Channel channel, String queue) throws Exception {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    channel.basicConsume(queue, false, (tag, delivery) -> deliveries.add(delivery), tag -> {});
    return deliveries;
  }

  static <T> T next(BlockingQueue<T> arrivals) throws InterruptedException {
    return Objects.requireNonNull(arrivals.poll(PATIENCE_MS, TimeUnit.MILLISECONDS), "nothing arrived in time");
  }

  static void expect(Object expected, Object actual) {
    assert Objects.equals(expected, actual) : "expected " + expected + ", got " + actual;
  }

  static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }
}
