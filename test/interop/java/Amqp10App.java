import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.amqp.*;
import com.rabbitmq.client.amqp.impl.AmqpEnvironmentBuilder;
import jakarta.jms.JMSContext;
import java.net.URI;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Scenarios for RabbitMQ's Java client of AMQP 1.0, and for Qpid JMS. Each prints PASS or FAIL, and its name. */
public class Amqp10App {
  static final int PATIENCE_SECONDS = 30;
  static final String URL = System.getenv("AMQP_URL");
  static Connection connection;
  static Management management;

  interface Scenario {
    void run(String name) throws Exception;
  }

  public static void main(String[] args) {
    connection = new AmqpEnvironmentBuilder().build().connectionBuilder().uri(URL).build();
    management = connection.management();
    run("publishesAndConsumesInOrder", Amqp10App::publishesAndConsumesInOrder);
    run("discardsWithAnnotations", Amqp10App::discardsWithAnnotations);
    run("filtersAStream", Amqp10App::filtersAStream);
    run("answersRequests", Amqp10App::answersRequests);
    run("jmsPullsAndRecovers", Amqp10App::jmsPullsAndRecovers);
    run("jmsRepliesToATemporaryQueue", Amqp10App::jmsRepliesToATemporaryQueue);
    System.exit(0);
  }

  static void publishesAndConsumesInOrder(String name) throws Exception {
    management.exchange(name).type(Management.ExchangeType.TOPIC).declare();
    management.queue(name).quorum().queue().declare();
    management.binding().sourceExchange(name).destinationQueue(name).key("order.*").bind();
    var publisher = connection.publisherBuilder().exchange(name).key("order.paid").build();
    var outcomes = new LinkedBlockingQueue<Publisher.Status>();
    for (long id = 0; id < 500; id++)
      publisher.publish(publisher.message(new byte[10]).messageId(id), context -> outcomes.add(context.status()));
    for (int count = 0; count < 500; count++) expect(Publisher.Status.ACCEPTED, next(outcomes));
    expect(500L, management.queueInfo(name).messageCount());

    var messages = new LinkedBlockingQueue<Message>();
    gathering(name, messages).initialCredits(10).build();
    for (long id = 0; id < 500; id++) expect(id, next(messages).messageIdAsLong());
    management.unbind().sourceExchange(name).destinationQueue(name).key("order.*").unbind();
    expect(Publisher.Status.RELEASED, publish(publisher, publisher.message()));
  }

  static void discardsWithAnnotations(String name) throws Exception {
    management.queue(name + ".dead").declare();
    management.queue(name).deadLetterExchange("").deadLetterRoutingKey(name + ".dead").quorum().queue().declare();
    var publisher = connection.publisherBuilder().queue(name).build();
    publish(publisher, publisher.message());
    connection.consumerBuilder().queue(name)
        .messageHandler((context, message) -> context.discard(Map.of("x-opt-why", "invalid"))).build();
    var letters = new LinkedBlockingQueue<Message>();
    gathering(name + ".dead", letters).build();
    var letter = next(letters);
    expect("invalid", letter.annotation("x-opt-why"));
    expect(name, letter.annotation("x-first-death-queue"));
  }

  static void filtersAStream(String name) throws Exception {
    management.queue(name).stream().queue().declare();
    var publisher = connection.publisherBuilder().queue(name).build();
    for (int total = 0; total < 6; total++)
      publish(publisher, publisher.message().subject(total % 2 == 0 ? "even" : "odd").property("total", total));
    var messages = new LinkedBlockingQueue<Message>();
    gathering(name, messages).stream().offset(ConsumerBuilder.StreamOffsetSpecification.FIRST)
        .filter().subject("&p:od").property("total", 3).stream().builder().build();
    expect(3L, next(messages).annotation("x-stream-offset"));
    gathering(name, messages).stream().offset(1)
        .filter().sql("p.subject = 'even' AND total > 2").stream().builder().build();
    expect(4L, next(messages).annotation("x-stream-offset"));
  }

  static void answersRequests(String name) throws Exception {
    management.queue(name).declare();
    connection.responderBuilder().requestQueue(name)
        .handler((context, request) -> context.message(("re: " + new String(request.body(), UTF_8)).getBytes(UTF_8)))
        .build();
    var requester = connection.requesterBuilder().requestTimeout(Duration.ofSeconds(PATIENCE_SECONDS))
        .requestAddress().queue(name).requester().build();
    expect("re: hello", new String(requester.publish(requester.message("hello".getBytes(UTF_8))).get().body(), UTF_8));
  }

  /** With no prefetch, each receive is a drain. */
  static void jmsPullsAndRecovers(String name) throws Exception {
    management.queue(name).quorum().queue().declare();
    try (var jms = jms("?jms.prefetchPolicy.all=0", JMSContext.CLIENT_ACKNOWLEDGE)) {
      var queue = jms.createQueue("/queues/" + name);
      var consumer = jms.createConsumer(queue);
      expect(null, consumer.receiveNoWait());
      jms.createProducer().setProperty("region", "eu").send(queue, "text").send(queue, Map.<String, Object>of("total", 5));
      expect("eu", consumer.receiveNoWait().getStringProperty("region"));
      jms.recover();
      var again = consumer.receive(PATIENCE_SECONDS * 1000);
      expect(List.of("text", true), List.of(again.getBody(String.class), again.getJMSRedelivered()));
      var last = consumer.receiveNoWait();
      expect(Map.of("total", 5), last.getBody(Map.class));
      last.acknowledge();
    }
    expect(0L, management.queueInfo(name).messageCount());
  }

  static void jmsRepliesToATemporaryQueue(String name) throws Exception {
    management.queue(name).declare();
    try (var requester = jms("", JMSContext.AUTO_ACKNOWLEDGE); var responder = jms("", JMSContext.AUTO_ACKNOWLEDGE)) {
      var requests = requester.createQueue("/queues/" + name);
      var replies = requester.createTemporaryQueue();
      requester.createProducer().setJMSReplyTo(replies).send(requests, "hello");
      var request = responder.createConsumer(requests).receive(PATIENCE_SECONDS * 1000);
      responder.createProducer().send(request.getJMSReplyTo(), "re: " + request.getBody(String.class));
      expect("re: hello", requester.createConsumer(replies).receiveBody(String.class, PATIENCE_SECONDS * 1000));
    }
  }

  static JMSContext jms(String options, int mode) {
    var url = URI.create(URL);
    return new JmsConnectionFactory("amqp://" + url.getHost() + ":" + url.getPort() + options)
        .createContext("guest", "guest", mode);
  }

  static ConsumerBuilder gathering(String queue, Queue<Message> messages) {
    return connection.consumerBuilder().queue(queue).messageHandler((context, message) -> {
      context.accept();
      messages.add(message);
    });
  }

  static Publisher.Status publish(Publisher publisher, Message message) throws InterruptedException {
    var outcomes = new LinkedBlockingQueue<Publisher.Status>();
    publisher.publish(message, context -> outcomes.add(context.status()));
    return next(outcomes);
  }

  static <T> T next(BlockingQueue<T> arrivals) throws InterruptedException {
    return Objects.requireNonNull(arrivals.poll(PATIENCE_SECONDS, TimeUnit.SECONDS), "nothing arrived in time");
  }

  static void expect(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) throw new AssertionError("expected " + expected + ", got " + actual);
  }

  static void run(String name, Scenario scenario) {
    try {
      scenario.run("java." + name);
      System.out.println("PASS " + name);
    } catch (Throwable failure) {
      System.out.println("FAIL " + name + " " + failure + " at " + Arrays.toString(failure.getStackTrace()));
    }
  }
}
