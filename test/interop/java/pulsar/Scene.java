import static java.util.concurrent.TimeUnit.*;

import java.net.URI;
import java.net.http.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.*;

/** What a scenario works with. Its namespace is one that nobody has created. */
abstract class Scene implements AutoCloseable {
  static final int PATIENCE_SECONDS = 15;
  static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  PulsarClient client;
  String namespace;
  String topic;

  void open(String name) throws Exception {
    client = newClient().build();
    namespace = "java/" + name;
    topic = "persistent://" + namespace + "/events";
  }

  @Override
  public void close() throws Exception {
    client.shutdown();
  }

  /** With more I/O threads, a timed flush of acks can be overtaken by the closing of their consumer. */
  static ClientBuilder newClient() {
    return PulsarClient.builder()
        .ioThreads(1)
        .serviceUrl(System.getenv("PULSAR_URL"))
        .operationTimeout(PATIENCE_SECONDS, SECONDS);
  }

  /** Batches only where a scenario flushes, so that it knows what each batch holds. */
  ProducerBuilder<String> batching() {
    return client.newProducer(Schema.STRING)
        .topic(topic)
        .sendTimeout(PATIENCE_SECONDS, SECONDS)
        .compressionMinMsgBodySize(0)
        .batchingMaxPublishDelay(1, HOURS);
  }

  ProducerBuilder<String> producer() {
    return batching().enableBatching(false);
  }

  ConsumerBuilder<String> consumer(SubscriptionType type) {
    return subscriber(type).topic(topic);
  }

  ConsumerBuilder<String> subscriber(SubscriptionType type) {
    return client.newConsumer(Schema.STRING)
        .subscriptionName("workers")
        .subscriptionType(type)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .negativeAckRedeliveryDelay(50, MILLISECONDS);
  }

  static List<String> numbers(int from, int to) {
    return IntStream.range(from, to).mapToObj(String::valueOf).toList();
  }

  static String keyOf(String number) {
    return "key-" + Integer.parseInt(number) % 5;
  }

  /** Sends the numbers, each with its key, and awaits their receipts. */
  static List<MessageId> send(Producer<String> producer, int from, int to) throws Exception {
    var receipts = numbers(from, to).stream()
        .map(number -> producer.newMessage().key(keyOf(number)).value(number).sendAsync())
        .toList();
    producer.flush();
    return receipts.stream().map(CompletableFuture::join).toList();
  }

  static <T> Message<T> next(Consumer<T> consumer) throws Exception {
    return Objects.requireNonNull(consumer.receive(PATIENCE_SECONDS, SECONDS), "nothing arrived");
  }

  static <T> T next(BlockingQueue<T> queue) throws Exception {
    return Objects.requireNonNull(queue.poll(PATIENCE_SECONDS, SECONDS), "nothing arrived");
  }

  static List<Message<String>> receive(Consumer<String> consumer, int count) throws Exception {
    var messages = new ArrayList<Message<String>>();
    while (messages.size() < count) messages.add(next(consumer));
    return messages;
  }

  /** Receives and acknowledges. */
  static List<String> take(Consumer<String> consumer, int count) throws Exception {
    var messages = receive(consumer, count);
    for (var message : messages) consumer.acknowledge(message);
    return values(messages);
  }

  static List<String> values(List<Message<String>> messages) {
    return messages.stream().map(Message::getValue).toList();
  }

  /** Checks all that the subscription still holds. Its consumers must have closed. */
  void expectBacklog(List<String> expected) throws Exception {
    try (var producer = producer().create(); var consumer = consumer(SubscriptionType.Exclusive).subscribe()) {
      producer.send("end");
      var backlog = new ArrayList<String>();
      for (String value; !(value = next(consumer).getValue()).equals("end"); ) backlog.add(value);
      expect(expected, backlog);
    }
  }

  static String admin(String method, String path, String body) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(System.getenv("HTTP_URL") + "/admin/v2/" + path))
        .header("Content-Type", "application/json")
        .method(method, HttpRequest.BodyPublishers.ofString(body));
    var response = HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
    check(response.statusCode() < 300, method + " " + path + ": " + response.statusCode() + response.body());
    return response.body();
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) throw new AssertionError(otherwise);
  }

  static void expect(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) throw new AssertionError("expected " + expected + ", got " + actual);
  }

  static void expectInAnyOrder(List<String> expected, List<String> actual) {
    expect(expected.stream().sorted().toList(), actual.stream().sorted().toList());
  }

  static <E extends Exception> E expectRefusal(Class<E> type, Callable<?> action) {
    try {
      action.call();
    } catch (Exception error) {
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (type.isInstance(cause)) return type.cast(cause);
      }
      throw new AssertionError("expected " + type.getSimpleName() + ", got " + error);
    }
    throw new AssertionError("expected " + type.getSimpleName());
  }
}
