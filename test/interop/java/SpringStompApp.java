import java.net.URI;
import java.util.*;
import java.util.concurrent.*;
import org.springframework.messaging.Message;
import org.springframework.messaging.simp.broker.BrokerAvailabilityEvent;
import org.springframework.messaging.simp.SimpMessagingTemplate;
import org.springframework.messaging.simp.stomp.*;
import org.springframework.messaging.support.*;

/** Spring's broker relay, which gives each browser's session a connection of its own. Each scenario prints PASS or FAIL. */
public class SpringStompApp {
  static final int PATIENCE_SECONDS = 60;
  static final ExecutorSubscribableChannel FROM_BROWSERS = new ExecutorSubscribableChannel();
  static final ExecutorSubscribableChannel TO_BROWSERS = new ExecutorSubscribableChannel();
  static final ExecutorSubscribableChannel FROM_APPLICATION = new ExecutorSubscribableChannel();
  static final SimpMessagingTemplate TEMPLATE = new SimpMessagingTemplate(FROM_APPLICATION);

  record Frame(StompHeaderAccessor headers, String body) {}

  /** A WebSocket session, as the relay sees it. */
  static class Browser {
    final String session = UUID.randomUUID().toString();
    final BlockingQueue<Frame> inbox = new LinkedBlockingQueue<>();

    Browser() throws Exception {
      TO_BROWSERS.subscribe(this::receive);
      send(StompCommand.CONNECT, Map.of("accept-version", "1.1,1.2", "heart-beat", "0,0"));
      next(StompCommand.CONNECTED);
    }

    void receive(Message<?> message) {
      var headers = StompHeaderAccessor.wrap(message);
      if (session.equals(headers.getSessionId()) && !headers.isHeartbeat())
        inbox.add(new Frame(headers, new String((byte[]) message.getPayload())));
    }

    void send(StompCommand command, Map<String, String> given) {
      var lists = new HashMap<String, List<String>>();
      given.forEach((name, value) -> lists.put(name, new ArrayList<>(List.of(value))));
      var headers = StompHeaderAccessor.create(command, lists);
      headers.setSessionId(session);
      headers.setLeaveMutable(true);
      FROM_BROWSERS.send(MessageBuilder.createMessage(new byte[0], headers.getMessageHeaders()));
    }

    void subscribe(String destination, String ack) throws Exception {
      send(StompCommand.SUBSCRIBE, Map.of("id", "0", "destination", destination, "ack", ack, "receipt", "r"));
      next(StompCommand.RECEIPT);
    }

    Frame next(StompCommand command) throws Exception {
      Frame frame = inbox.poll(PATIENCE_SECONDS, TimeUnit.SECONDS);
      assert frame != null && frame.headers().getCommand() == command : frame;
      return frame;
    }
  }

  interface Scenario {
    void run() throws Exception;
  }

  public static void main(String[] args) throws Exception {
    var url = URI.create(System.getenv("STOMP_URL"));
    var relay = new StompBrokerRelayMessageHandler(FROM_BROWSERS, TO_BROWSERS, FROM_APPLICATION, List.of());
    var available = new CountDownLatch(1);
    relay.setRelayHost(url.getHost());
    relay.setRelayPort(url.getPort());
    relay.setApplicationEventPublisher(event -> {
      if (((BrokerAvailabilityEvent) event).isBrokerAvailable()) available.countDown();
    });
    relay.start();
    assert available.await(PATIENCE_SECONDS, TimeUnit.SECONDS) : "the relay did not connect";
    run("broadcastsToEverySession", SpringStompApp::broadcastsToEverySession);
    run("redeliversWhatASessionLeftUnacked", SpringStompApp::redeliversWhatASessionLeftUnacked);
    run("passesOnAnError", SpringStompApp::passesOnAnError);
    System.exit(0);
  }

  static void run(String name, Scenario scenario) {
    try {
      scenario.run();
      System.out.println("PASS " + name);
    } catch (Throwable error) {
      System.out.println("FAIL " + name + " " + error);
    }
  }

  static void broadcastsToEverySession() throws Exception {
    var browsers = List.of(new Browser(), new Browser());
    for (Browser browser : browsers) browser.subscribe("/topic/prices.*", "auto");
    TEMPLATE.convertAndSend("/topic/prices.gold", (Object) "1900".getBytes(), Map.of("note", "a:b\nc"));
    for (Browser browser : browsers) {
      Frame frame = browser.next(StompCommand.MESSAGE);
      assert frame.body().equals("1900") && frame.headers().getDestination().equals("/topic/prices.gold") : frame;
      assert frame.headers().getFirstNativeHeader("note").equals("a:b\nc") : frame;
    }
  }

  static void redeliversWhatASessionLeftUnacked() throws Exception {
    var first = new Browser();
    first.subscribe("/queue/jobs", "client-individual");
    for (String job : List.of("done", "left")) TEMPLATE.convertAndSend("/queue/jobs", (Object) job.getBytes());
    Frame done = first.next(StompCommand.MESSAGE);
    first.next(StompCommand.MESSAGE);
    first.send(StompCommand.ACK, Map.of("id", done.headers().getFirstNativeHeader("ack")));
    first.send(StompCommand.DISCONNECT, Map.of("receipt", "bye"));
    first.next(StompCommand.RECEIPT);
    var second = new Browser();
    second.subscribe("/queue/jobs", "auto");
    Frame again = second.next(StompCommand.MESSAGE);
    assert again.body().equals("left") && again.headers().getFirstNativeHeader("redelivered").equals("true") : again;
  }

  static void passesOnAnError() throws Exception {
    var browser = new Browser();
    browser.send(StompCommand.SUBSCRIBE, Map.of("id", "0", "destination", "/amq/queue/missing"));
    assert browser.next(StompCommand.ERROR).body().contains("no queue 'missing'");
  }
}
