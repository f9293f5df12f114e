import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.NavigableSet;
import java.util.UUID;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;

/** The `flow` workload through RabbitMQ's Java client, as `meterProgram` runs it. Arguments: URL, queue type, count. */
public class JavaLoad {
  static final int BODY_SIZE = 200, WINDOW = 5000, PREFETCH = 1000;

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error.toString()));
    String type = args[1];
    int count = Integer.parseInt(args[2]);
    String queue = "bench." + UUID.randomUUID();
    BufferedReader cues = new BufferedReader(new InputStreamReader(System.in));
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(args[0]);
    factory.setAutomaticRecoveryEnabled(false);

    try (Connection first = factory.newConnection(); Connection second = factory.newConnection()) {
      Channel publishing = first.createChannel(), consuming = second.createChannel();
      for (Channel channel : new Channel[] {publishing, consuming}) {
        channel.addShutdownListener(cause -> {
          if (!cause.isInitiatedByApplication()) fail(cause.getMessage());
        });
      }
      publishing.queueDeclare(queue, true, false, false, Map.of("x-queue-type", type));

      Semaphore window = new Semaphore(WINDOW);
      NavigableSet<Long> unconfirmed = new ConcurrentSkipListSet<>();
      publishing.confirmSelect();
      publishing.addConfirmListener((tag, multiple) -> {
        NavigableSet<Long> covered = unconfirmed.subSet(multiple ? 0 : tag, true, tag, true);
        while (covered.pollFirst() != null) window.release();
      }, (tag, multiple) -> fail("the broker nacked message " + tag));

      CountDownLatch due = new CountDownLatch(count);
      consuming.basicQos(PREFETCH);
      Map<String, Object> position = type.equals("stream") ? Map.of("x-stream-offset", "first") : Map.of();
      consuming.basicConsume(queue, false, position, (consumer, message) -> {
        long sequence = count - due.getCount();
        if (message.getBody().length != BODY_SIZE || ByteBuffer.wrap(message.getBody()).getInt() != sequence) {
          fail("message " + sequence + " was lost, reordered or damaged");
        }
        consuming.basicAck(message.getEnvelope().getDeliveryTag(), false);
        due.countDown();
      }, consumer -> {});

      System.out.println("ready");
      cues.readLine();
      long before = cpuUs();
      for (int sequence = 0; sequence < count; sequence++) {
        window.acquire();
        unconfirmed.add(publishing.getNextPublishSeqNo());
        byte[] body = ByteBuffer.allocate(BODY_SIZE).putInt(sequence).array();
        publishing.basicPublish("", queue, MessageProperties.MINIMAL_PERSISTENT_BASIC, body);
      }
      window.acquire(WINDOW);
      due.await();
      System.out.println(cpuUs() - before);
      cues.readLine();
      consuming.queueDelete(queue);
    }
  }

  static long cpuUs() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1000;
  }

  static void fail(String why) {
    System.err.println(why);
    Runtime.getRuntime().halt(1);
  }
}
