import static java.util.concurrent.TimeUnit.*;

import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;

/**
 * Each public method of a subclass is a scenario, with a client and a new namespace of its own. A scenario checks
 * nothing: it notes what it sees, and must note nothing that varies between runs, such as an id or a time.
 */
abstract class Scenario implements AutoCloseable {
  static final String CLUSTER = "standalone";
  static final int PATIENCE_SECONDS = 30;
  /** How long a consumer waits before it concludes that nothing more is coming. */
  static final int SILENCE_MILLIS = 1000;

  record Broker(PulsarAdmin admin, String serviceUrl, String tenant) {}

  interface Action {
    void run() throws Exception;
  }

  PulsarAdmin admin;
  PulsarClient client;
  /** A transcript shows the namespace as `NS`, and its tenant as `TENANT`. */
  String namespace;
  String topic;
  private Broker broker;
  private StringBuffer transcript;
  private final List<PulsarClient> clients = new ArrayList<>();

  void open(Broker broker, String name, StringBuffer transcript) throws Exception {
    this.broker = broker;
    this.transcript = transcript;
    admin = broker.admin();
    namespace = broker.tenant() + "/" + name;
    topic = topic("events");
    admin.namespaces().createNamespace(namespace, 1);
    client = connect(clientBuilder());
  }

  @Override
  public void close() throws Exception {
    for (var each : clients) each.shutdown();
  }

  // The transcript

  void note(String label, Object value) {
    String line = (label + ": " + value).replace(namespace, "NS").replace(broker.tenant(), "TENANT");
    transcript.append("  " + line.replace('\n', ' ').stripTrailing() + "\n");
  }

  /** Notes the result, or the type of the exception with any HTTP status. */
  void attempt(String label, Callable<?> action) {
    try {
      note(label, action.call());
    } catch (Exception error) {
      note(label, typeOf(error));
    }
  }

  /** Like `attempt`, for an action with no result. */
  void perform(String label, Action action) {
    attempt(label, () -> {
      action.run();
      return "ok";
    });
  }

  /** Notes a value once it is as expected, or as it is when patience runs out. For what a broker does in the background. */
  <T> void eventually(String label, T expected, Callable<T> read) throws Exception {
    long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS);
    T value;
    while (!Objects.equals(value = read.call(), expected) && System.nanoTime() < deadline) Thread.sleep(100);
    note(label, value);
  }

  static Throwable causeOf(Throwable error) {
    boolean isWrapper = error instanceof ExecutionException || error instanceof CompletionException;
    return isWrapper ? causeOf(error.getCause()) : error;
  }

  static String typeOf(Throwable error) {
    Throwable cause = causeOf(error);
    String status = cause instanceof PulsarAdminException refusal ? " " + refusal.getStatusCode() : "";
    return cause.getClass().getSimpleName() + status;
  }

  // Clients

  String topic(String name) {
    return "persistent://" + namespace + "/" + name;
  }

  /** With more I/O threads, a timed flush of acks can be overtaken by the closing of their consumer. */
  ClientBuilder clientBuilder() {
    return PulsarClient.builder()
        .ioThreads(1)
        .listenerThreads(1)
        .serviceUrl(broker.serviceUrl())
        .operationTimeout(PATIENCE_SECONDS, SECONDS);
  }

  /** The client ends with the scenario. */
  PulsarClient connect(ClientBuilder builder) throws Exception {
    var connected = builder.build();
    clients.add(connected);
    return connected;
  }

  /** Batches only where a scenario flushes, so that it knows what each batch holds. */
  ProducerBuilder<String> batching() {
    return client.newProducer(Schema.STRING).topic(topic).batchingMaxPublishDelay(1, HOURS);
  }

  ProducerBuilder<String> producer() {
    return batching().enableBatching(false);
  }

  /** The subscription `workers`, from the first message. An ack has taken effect when its call returns. */
  ConsumerBuilder<String> consumer(SubscriptionType type) {
    return consumer(type, topic);
  }

  ConsumerBuilder<String> consumer(SubscriptionType type, String topic) {
    return client.newConsumer(Schema.STRING)
        .topic(topic)
        .subscriptionName("workers")
        .subscriptionType(type)
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .isAckReceiptEnabled(true)
        .acknowledgmentGroupTime(0, MILLISECONDS)
        .negativeAckRedeliveryDelay(50, MILLISECONDS);
  }

  /** Sends the numbers in a range, with five keys in turn, and awaits their receipts. */
  static List<MessageId> send(Producer<String> producer, int from, int to) throws Exception {
    var receipts = IntStream.range(from, to)
        .mapToObj(number -> producer.newMessage().key("key-" + number % 5).value("" + number).sendAsync())
        .toList();
    producer.flush();
    return receipts.stream().map(CompletableFuture::join).toList();
  }

  static <T> Message<T> next(Consumer<T> consumer) throws Exception {
    return Objects.requireNonNull(consumer.receive(PATIENCE_SECONDS, SECONDS), "nothing arrived");
  }

  static <T> List<Message<T>> receive(Consumer<T> consumer, int count) throws Exception {
    var messages = new ArrayList<Message<T>>();
    while (messages.size() < count) messages.add(next(consumer));
    return messages;
  }

  /** Waits for `count` messages, and then takes whatever else comes before a silence. Acks nothing. */
  static <T> List<T> drain(Consumer<T> consumer, int count) throws Exception {
    var messages = receive(consumer, count);
    for (Message<T> more; (more = consumer.receive(SILENCE_MILLIS, MILLISECONDS)) != null; ) messages.add(more);
    return values(messages);
  }

  static <T> List<T> values(List<Message<T>> messages) {
    return messages.stream().map(Message::getValue).toList();
  }

  /** Pulsar counts entries and Keyway counts messages, so the two agree only without batches. */
  long backlog() throws Exception {
    return admin.topics().getStats(topic, true).getSubscriptions().get("workers").getMsgBacklog();
  }
}
