import java.net.URI;
import java.util.*;
import java.util.concurrent.*;
import org.springframework.amqp.core.*;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.*;
import org.springframework.amqp.rabbit.core.*;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.retry.RejectAndDontRequeueRecoverer;

/** A payment listener that tries three times, then rejects to a dead-letter queue. */
public class SpringAmqpApp {
  static final String PREFIX = System.getenv("NAME_PREFIX");
  static final int PATIENCE_MS = 20_000;

  static final DirectExchange EXCHANGE = new DirectExchange(PREFIX + ".billing");
  static final Queue FAILED = QueueBuilder.durable(PREFIX + ".failed").build();
  static final Queue PAYMENTS = QueueBuilder.durable(PREFIX + ".payments")
      .quorum()
      .deadLetterExchange(EXCHANGE.getName())
      .deadLetterRoutingKey("failed")
      .build();

  static final Map<String, Integer> attempts = new ConcurrentHashMap<>();
  static final CountDownLatch charged = new CountDownLatch(2);

  public static void main(String[] args) throws Exception {
    var connections = new CachingConnectionFactory(URI.create(System.getenv("AMQP_URL")));
    connections.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.CORRELATED);
    // Spring's own pool would keep the JVM alive for a minute after the end.
    ExecutorService threads = Executors.newCachedThreadPool();
    connections.setExecutor(threads);
    var admin = new RabbitAdmin(connections);
    var template = new RabbitTemplate(connections);
    var listener = retryingListener(connections);
    try {
      declareTopology(admin);
      listener.start();
      for (String card : List.of("good", "flaky", "declined")) sendConfirmed(template, card);

      assert charged.await(PATIENCE_MS, TimeUnit.MILLISECONDS) : attempts;
      checkDeadLetter(template.receive(FAILED.getName(), PATIENCE_MS));
      listener.stop();
      assert attempts.equals(Map.of("good", 1, "flaky", 2, "declined", 3)) : attempts;
      for (Queue queue : List.of(PAYMENTS, FAILED)) {
        assert template.receive(queue.getName()) == null : "a message remains in " + queue;
      }
    } finally {
      listener.destroy();
      admin.deleteQueue(PAYMENTS.getName());
      admin.deleteQueue(FAILED.getName());
      admin.deleteExchange(EXCHANGE.getName());
      connections.destroy();
      threads.shutdown();
    }
  }

  static void declareTopology(RabbitAdmin admin) {
    admin.declareExchange(EXCHANGE);
    admin.declareQueue(PAYMENTS);
    admin.declareQueue(FAILED);
    admin.declareBinding(BindingBuilder.bind(PAYMENTS).to(EXCHANGE).with("charge"));
    admin.declareBinding(BindingBuilder.bind(FAILED).to(EXCHANGE).with("failed"));
  }

  static SimpleMessageListenerContainer retryingListener(ConnectionFactory connections) {
    var listener = new SimpleMessageListenerContainer(connections);
    listener.setQueues(PAYMENTS);
    listener.setConcurrentConsumers(2);
    listener.setMessageListener(SpringAmqpApp::charge);
    // Stateful retry requeues after each failure, so every attempt is a delivery by the broker.
    listener.setAdviceChain(RetryInterceptorBuilder.stateful()
        .maxRetries(2)
        .backOffOptions(10, 2, 100)
        .recoverer(new RejectAndDontRequeueRecoverer())
        .build());
    return listener;
  }

  static void charge(Message payment) {
    String card = new String(payment.getBody());
    int attempt = attempts.merge(card, 1, Integer::sum);
    if (card.equals("declined") || (card.equals("flaky") && attempt == 1)) {
      throw new IllegalStateException("could not charge the " + card + " card");
    }
    charged.countDown();
  }

  static void sendConfirmed(RabbitTemplate template, String card) throws Exception {
    var sent = new CorrelationData();
    Message payment = MessageBuilder.withBody(card.getBytes()).setMessageId(card).build();
    template.send(EXCHANGE.getName(), "charge", payment, sent);
    assert sent.getFuture().get(PATIENCE_MS, TimeUnit.MILLISECONDS).ack() : card + " was not confirmed";
  }

  static void checkDeadLetter(Message letter) {
    assert letter != null : "no dead letter after " + attempts;
    assert new String(letter.getBody()).equals("declined") : letter;
    Map<String, ?> death = letter.getMessageProperties().getXDeathHeader().get(0);
    assert death.get("reason").equals("rejected") : death;
    assert death.get("queue").equals(PAYMENTS.getName()) : death;
    assert death.get("routing-keys").equals(List.of("charge")) : death;
    assert death.get("count").equals(1L) : death;
  }
}
