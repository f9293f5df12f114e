import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;

/** Two consumers share a subscription, and all the messages of a key go to one of them, in order. */
public class KeyShared {
  static final String USAGE = "Arguments: [SERVICE_URL [NAME,NAME [off|key-based|default]]]";
  static final String TOPIC = "persistent://my-tenant/my-ns/my-topic";
  static final int MESSAGES = 10;
  static final int KEYS = 5;

  public static void main(String[] args) throws Exception {
    String serviceUrl = args.length > 0 ? args[0] : "pulsar://localhost:6650";
    String names = args.length > 1 ? args[1] : "consumerName-0,consumerName-1";
    String batching = args.length > 2 ? args[2] : "off";

    try (PulsarClient client = PulsarClient.builder().serviceUrl(serviceUrl).build()) {
      var unreceived = new CountDownLatch(MESSAGES);
      for (String name : names.split(",")) subscribe(client, name, unreceived);

      Producer<String> producer = newProducer(client, batching).topic(TOPIC).create();
      for (int i = 0; i < MESSAGES; i++) {
        producer.newMessage().key("key-" + i % KEYS).value("my-message-" + i).sendAsync();
      }
      producer.flush();

      if (!unreceived.await(30, TimeUnit.SECONDS)) {
        throw new IllegalStateException(unreceived.getCount() + " messages did not arrive");
      }
    }
  }

  static void subscribe(PulsarClient client, String name, CountDownLatch unreceived) throws Exception {
    client.newConsumer(Schema.STRING)
        .topic(TOPIC)
        .subscriptionName("sub1")
        .subscriptionType(SubscriptionType.Key_Shared)
        .consumerName(name)
        .isAckReceiptEnabled(true) // So that no consumer closes while its acks are on their way.
        .messageListener((consumer, message) -> {
          System.out.println(name + " got " + message.getKey() + " " + message.getValue());
          consumer.acknowledgeAsync(message).thenRun(unreceived::countDown);
        })
        .subscribe();
  }

  static ProducerBuilder<String> newProducer(PulsarClient client, String batching) {
    // A long delay leaves it to flush() to close the batches, so that every run forms the same ones.
    var builder = client.newProducer(Schema.STRING).batchingMaxPublishDelay(1, TimeUnit.MINUTES);
    return switch (batching) {
      case "off" -> builder.enableBatching(false);
      case "key-based" -> builder.batcherBuilder(BatcherBuilder.KEY_BASED);
      case "default" -> builder;
      default -> throw new IllegalArgumentException(USAGE);
    };
  }
}
