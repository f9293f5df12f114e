import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.stream.*;
import com.rabbitmq.stream.compression.Compression;
import java.net.URI;
import java.net.http.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;

/** Scenarios for RabbitMQ's Java stream client. Each prints PASS or FAIL, and its name. */
public class StreamClientApp {
  static final long PATIENCE_SECONDS = 30;
  static Environment environment;

  interface Scenario {
    void run(String stream) throws Exception;
  }

  public static void main(String[] args) {
    environment =
        Environment.builder()
            .uri(System.getenv("STREAM_URL"))
            .recoveryBackOffDelayPolicy(BackOffDelayPolicy.fixed(Duration.ofMillis(200)))
            .build();
    run("everyCompressionReachesBothProtocols", StreamClientApp::everyCompressionReachesBothProtocols);
    run("deduplicatesAndResumesFromAStoredOffset", StreamClientApp::deduplicatesAndResumesFromAStoredOffset);
    run("sharesASuperStream", StreamClientApp::sharesASuperStream);
    run("recoversFromAClosedConnection", StreamClientApp::recoversFromAClosedConnection);
    System.exit(0);
  }

  static void everyCompressionReachesBothProtocols(String stream) throws Exception {
    var all = new ArrayList<String>();
    for (var compression : Compression.values()) {
      var producer = environment.producerBuilder().stream(stream).subEntrySize(10).compression(compression).build();
      all.addAll(publish(producer, all.size(), all.size() + 20));
    }
    var texts = new LinkedBlockingQueue<String>();
    read(stream, texts).offset(OffsetSpecification.offset(25)).build();
    expect(all.subList(25, all.size()), texts);

    var factory = new com.rabbitmq.client.ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    var channel = factory.newConnection().createChannel();
    channel.basicQos(all.size());
    Map<String, Object> fromFirst = Map.of("x-stream-offset", "first");
    channel.basicConsume(stream, false, fromFirst, (tag, each) -> texts.add(new String(each.getBody(), UTF_8)), tag -> {});
    expect(all, texts);
  }

  static void deduplicatesAndResumesFromAStoredOffset(String stream) throws Exception {
    var producer = environment.producerBuilder().stream(stream).name("producer").build();
    publish(producer, 0, 3);
    publish(producer, 1, 5);
    assert producer.getLastPublishingId() == 4;
    var texts = new LinkedBlockingQueue<String>();
    var consumer = read(stream, texts).name("reader").manualTrackingStrategy().builder().build();
    expect(List.of("0", "1", "2", "3", "4"), texts);
    consumer.store(2);
    consumer.close();
    read(stream, texts).name("reader").manualTrackingStrategy().builder().build();
    expect(List.of("3", "4"), texts);
    assert environment.queryStreamStats(stream).committedChunkId() == 4;
  }

  static void sharesASuperStream(String prefix) throws Exception {
    var name = prefix + "Orders";
    environment.streamCreator().name(name).superStream().partitions(2).creator().create();
    var turns = new LinkedBlockingQueue<String>();
    var texts = new LinkedBlockingQueue<String>();
    for (var member : List.of("a", "b")) {
      environment.consumerBuilder().superStream(name).name("group").singleActiveConsumer().noTrackingStrategy()
          .consumerUpdateListener(context -> {
            if (context.isActive()) turns.add(member + context.stream().substring(name.length()));
            return OffsetSpecification.first();
          })
          .messageHandler((context, message) -> texts.add(member + text(message)))
          .build();
    }
    while (!next(turns).equals("b-1")) {}
    var producer = environment.producerBuilder().superStream(name).routing(StreamClientApp::text).key().producerBuilder().build();
    publish(producer, 0, 1);
    expect(List.of("a0"), texts);
    publish(producer, 1, 2);
    expect(List.of("b1"), texts);
  }

  static void recoversFromAClosedConnection(String stream) throws Exception {
    var producer = environment.producerBuilder().stream(stream).name("producer").build();
    var texts = new LinkedBlockingQueue<String>();
    read(stream, texts).build();
    expect(publish(producer, 0, 1), texts);
    var api = URI.create(System.getenv("HTTP_URL"));
    var closeAll = HttpRequest.newBuilder(api.resolve("/api/connections/username/guest")).DELETE()
        .header("Authorization", "Basic " + Base64.getEncoder().encodeToString("guest:guest".getBytes(UTF_8)));
    assert HttpClient.newHttpClient().send(closeAll.build(), HttpResponse.BodyHandlers.discarding()).statusCode() == 204;
    // A producer refuses messages while it reconnects.
    for (var deadline = System.nanoTime() + PATIENCE_SECONDS * 1_000_000_000; !isConfirmed(producer, 1, 2); Thread.sleep(50))
      assert System.nanoTime() < deadline : "the producer did not recover";
    // The client resumes at the last offset that it handled.
    while (!next(texts).equals("1")) {}
  }

  static List<String> publish(Producer producer, int from, int to) throws Exception {
    assert isConfirmed(producer, from, to) : "a message was not confirmed";
    return IntStream.range(from, to).mapToObj(String::valueOf).toList();
  }

  /** Publishes numbers, each under its own publishing id. */
  static boolean isConfirmed(Producer producer, int from, int to) throws Exception {
    var outcomes = new LinkedBlockingQueue<Boolean>();
    for (int number = from; number < to; number++) {
      var message = producer.messageBuilder().publishingId(number).addData(String.valueOf(number).getBytes(UTF_8));
      producer.send(message.build(), status -> outcomes.add(status.isConfirmed()));
    }
    for (int number = from; number < to; number++) if (!next(outcomes)) return false;
    return true;
  }

  static ConsumerBuilder read(String stream, Queue<String> texts) {
    return environment.consumerBuilder().stream(stream).offset(OffsetSpecification.first())
        .messageHandler((context, message) -> texts.add(text(message)));
  }

  static String text(Message message) {
    return new String(message.getBodyAsBinary(), UTF_8);
  }

  static void expect(List<String> expected, BlockingQueue<String> texts) throws InterruptedException {
    var actual = new ArrayList<String>();
    while (actual.size() < expected.size()) actual.add(next(texts));
    assert expected.equals(actual) : "expected " + expected + ", got " + actual;
  }

  static <T> T next(BlockingQueue<T> arrivals) throws InterruptedException {
    return Objects.requireNonNull(arrivals.poll(PATIENCE_SECONDS, TimeUnit.SECONDS), "nothing arrived in time");
  }

  static void run(String name, Scenario scenario) {
    try {
      environment.streamCreator().stream(name).maxLengthBytes(ByteCapacity.GB(1)).create();
      scenario.run(name);
      System.out.println("PASS " + name);
    } catch (Throwable failure) {
      System.out.println("FAIL " + name + " " + failure);
    }
  }
}
