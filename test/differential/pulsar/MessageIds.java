import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

/** A message of a batch has the id of its receipt, however the batch is split and however often it is delivered. */
class MessageIds extends Scenario {
  final List<MessageId> receipts = new ArrayList<>();

  void sendBatches(int batches, int size) throws Exception {
    var producer = batching().create();
    for (int batch = 0; batch < batches; batch++) receipts.addAll(send(producer, batch * size, (batch + 1) * size));
  }

  void noteIds(String label, List<Message<String>> messages) {
    long equal = messages.stream().filter(each -> each.getMessageId().equals(receipts.get(Integer.parseInt(each.getValue())))).count();
    note(label, equal + " of " + messages.size() + " ids equal their receipts");
  }

  static List<Message<String>> receiveFrom(List<Consumer<String>> consumers, int count) throws Exception {
    var messages = new ArrayList<Message<String>>();
    for (long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS); messages.size() < count && System.nanoTime() < deadline; )
      for (var consumer : consumers)
        for (Message<String> message; (message = consumer.receive(10, MILLISECONDS)) != null; ) {
          messages.add(message);
          consumer.acknowledgeAsync(message);
        }
    return messages;
  }

  void mixedKeys(boolean acksByIndex) throws Exception {
    var consumers = new ArrayList<Consumer<String>>();
    for (String name : List.of("a", "b", "c"))
      consumers.add(consumer(Key_Shared).consumerName(name).enableBatchIndexAcknowledgment(acksByIndex).subscribe());
    sendBatches(2, 70);
    noteIds("delivered", receiveFrom(consumers, 140));
    eventually("backlog", 0L, this::backlog);
  }

  public void mixedKeysAckedByIndex() throws Exception {
    mixedKeys(true);
  }

  public void mixedKeysAckedByEntry() throws Exception {
    mixedKeys(false);
  }

  void restOfABatch(SubscriptionType type) throws Exception {
    try (var first = consumer(type).subscribe()) {
      sendBatches(1, 6);
      var messages = receive(first, 6);
      for (int index : List.of(0, 3)) first.acknowledge(messages.get(index));
    }
    var second = consumer(type).subscribe();
    var rest = receive(second, 4);
    note("rest", new TreeSet<>(values(rest)));
    noteIds("again", rest);
    for (var message : rest) second.acknowledge(message);
    eventually("backlog", 0L, this::backlog);
  }

  public void restOfABatchOnShared() throws Exception {
    restOfABatch(Shared);
  }

  public void restOfABatchOnKeyShared() throws Exception {
    restOfABatch(Key_Shared);
  }

  public void restOfABatchOnExclusive() throws Exception {
    restOfABatch(Exclusive);
  }
}
