import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;

/** A stream in the virtual host `/` is a topic in the namespace `public/default`. */
class BothProtocols extends Scene {
  Connection connection;
  Channel channel;

  @Override
  void open(String name) throws Exception {
    super.open(name);
    topic = name;
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    factory.setVirtualHost("/");
    connection = factory.newConnection();
    channel = connection.createChannel();
    channel.basicQos(100);
  }

  @Override
  public void close() throws Exception {
    connection.abort();
    super.close();
  }

  void declareStreamBehindAnExchange() throws Exception {
    channel.exchangeDeclare(topic, "topic");
    channel.queueDeclare(topic, true, false, false, Map.of("x-queue-type", "stream"));
    channel.queueBind(topic, topic, "#");
  }

  void publish(int from, int to) throws Exception {
    var properties = new AMQP.BasicProperties.Builder().headers(Map.of("shop", "north", "till", 3)).build();
    for (String number : numbers(from, to)) {
      channel.basicPublish(topic, keyOf(number), properties, number.getBytes(UTF_8));
    }
  }

  BlockingQueue<Delivery> consume(String tag, Map<String, Object> arguments) throws Exception {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    channel.basicConsume(topic, false, tag, false, false, arguments,
        (unused, delivery) -> deliveries.add(delivery), unused -> {});
    return deliveries;
  }

  List<String> take(BlockingQueue<Delivery> deliveries, int count) throws Exception {
    var values = new ArrayList<String>();
    while (values.size() < count) {
      Delivery delivery = next(deliveries);
      values.add(new String(delivery.getBody(), UTF_8));
      channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
    }
    return values;
  }

  public void anAmqpMessageReachesPulsarWithItsKeyAndHeaders() throws Exception {
    declareStreamBehindAnExchange();
    var consumer = consumer(Exclusive).subscribe();
    publish(0, 5);
    for (String number : numbers(0, 5)) {
      var message = next(consumer);
      expect(List.of(number, keyOf(number)), List.of(message.getValue(), message.getKey()));
      expect(List.of("north", "3"), List.of(message.getProperty("shop"), message.getProperty("till")));
    }
  }

  public void pulsarBatchesReachAmqpUnpacked() throws Exception {
    var builders = new ArrayList<>(List.of(producer()));
    for (var compression : CompressionType.values()) builders.add(batching().compressionType(compression));
    for (var builder : builders) {
      var producer = builder.create();
      for (String number : numbers(0, 5)) {
        producer.newMessage().key(keyOf(number)).property("n", number).value(number).sendAsync();
      }
      producer.flush();
    }
    var deliveries = consume("reader", Map.of("x-stream-offset", "first"));
    for (long offset = 0; offset < builders.size() * 5; offset++) {
      String number = "" + offset % 5;
      Delivery delivery = next(deliveries);
      var headers = delivery.getProperties().getHeaders();
      expect(number, new String(delivery.getBody(), UTF_8));
      expect(keyOf(number), delivery.getEnvelope().getRoutingKey());
      expect(List.of(number, offset), List.of(headers.get("n").toString(), headers.get("x-stream-offset")));
    }
  }

  public void oneKeySharedSubscriptionHoldsBothKindsOfConsumer() throws Exception {
    declareStreamBehindAnExchange();
    var pulsar = consumer(Key_Shared).consumerName("consumerName-0").subscribe();
    var amqp = consume("consumerName-1", Map.of("x-subscription", "workers", "x-dispatch", "key-shared"));
    send(batching().create(), 0, 20);
    publish(20, 40);
    KeySharing.expectKeysInOrder(KeySharing.withKeys(numbers(0, 40), 3, 4), take(pulsar, 16));
    KeySharing.expectKeysInOrder(KeySharing.withKeys(numbers(0, 40), 0, 1, 2), take(amqp, 24));
    pulsar.close();
    channel.close();
    expectBacklog(List.of());
  }

  public void aChunkedMessageReachesAmqpWhole() throws Exception {
    String large = String.join(" ", numbers(0, 5000));
    producer().enableChunking(true).chunkMaxMessageSize(1000).compressionType(CompressionType.ZSTD).create().send(large);
    var delivery = next(consume("reader", Map.of("x-stream-offset", "first")));
    check(delivery.getProperties().getHeaders().get("x-stream-offset") instanceof Long offset && offset > 1, "it was not cut");
    expect(large, new String(delivery.getBody(), UTF_8));
  }
}
