import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

/** The admin calls that read messages. */
class Browsing extends Scenario {
  static String textOf(Message<byte[]> message) {
    return new String(message.getData());
  }

  /** While Pulsar opens a topic's transaction buffer, it takes every message for uncommitted. */
  List<Message<byte[]>> peekMessages(int count) throws Exception {
    return admin.topics().peekMessages(topic, "workers", count, false, TransactionIsolationLevel.READ_UNCOMMITTED);
  }

  List<String> peek(int count) throws Exception {
    return peekMessages(count).stream().map(Browsing::textOf).toList();
  }

  public void peek() throws Exception {
    var consumer = consumer(Shared).subscribe();
    note("empty", peek(2));
    var ids = send(producer().create(), 0, 5);
    var messages = receive(consumer, 5);
    for (int index : List.of(0, 2)) consumer.acknowledge(messages.get(index));
    note("two", peek(2));
    note("more than there are", peek(10));
    note("id", peekMessages(1).get(0).getMessageId().equals(ids.get(1)));
    note("backlog", backlog());
  }

  public void peekAtBatches() throws Exception {
    consumer(Shared).subscribe().close();
    var producer = batching().compressionType(CompressionType.LZ4).compressionMinMsgBodySize(0).create();
    send(producer, 0, 3);
    send(producer, 3, 5);
    note("one", peek(1));
    note("all", peek(10));
  }

  public void fieldsOfAMessage() throws Exception {
    consumer(Shared).subscribe().close();
    var id = producer().producerName("till").create().newMessage()
        .key("käse").orderingKey(new byte[] {1, 2}).property("colour", "grün").eventTime(1_700_000_000_123L).sequenceId(41).value("x").send();
    var adv = (MessageIdAdv) id;
    for (var message : List.of(peekMessages(1).get(0), admin.topics().getMessageById(topic, adv.getLedgerId(), adv.getEntryId()))) {
      note("colour", message.getProperty("colour").equals("grün"));
      note("key", message.hasKey());
      note("ordering key", Arrays.toString(message.getOrderingKey()));
      note("producer", message.getProducerName() + " " + message.getSequenceId());
      note("event time", message.getEventTime());
      note("is recent", Math.abs(message.getPublishTime() - System.currentTimeMillis()) < 600_000);
      note("schema version", Arrays.toString(message.getSchemaVersion()));
    }
  }

  public void examine() throws Exception {
    consumer(Shared).subscribe().close();
    attempt("empty", () -> textOf(admin.topics().examineMessage(topic, "latest", 1)));
    send(producer().create(), 0, 5);
    for (String end : List.of("earliest", "latest"))
      for (int position : List.of(1, 2, 5))
        attempt(end + " " + position, () -> textOf(admin.topics().examineMessage(topic, end, position)));
    attempt("no topic", () -> admin.topics().examineMessage(topic("none"), "latest", 1));
  }

  public void idByTimestamp() throws Exception {
    var consumer = consumer(Shared).subscribe();
    var producer = producer().create();
    var ids = new ArrayList<MessageId>();
    for (int number = 0; number < 3; number++) {
      ids.add(producer.send("" + number));
      Thread.sleep(20);
    }
    var times = receive(consumer, 3).stream().map(Message::getPublishTime).toList();
    attempt("before all", () -> ids.indexOf(admin.topics().getMessageIdByTimestamp(topic, 1)));
    attempt("at the second", () -> ids.indexOf(admin.topics().getMessageIdByTimestamp(topic, times.get(1))));
    attempt("after the second", () -> ids.indexOf(admin.topics().getMessageIdByTimestamp(topic, times.get(1) + 1)));
    attempt("after all", () -> admin.topics().getMessageIdByTimestamp(topic, times.get(2) + 60_000).compareTo(ids.get(2)));
  }
}
