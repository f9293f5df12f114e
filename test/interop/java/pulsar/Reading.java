import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

class Reading extends Scene {
  ReaderBuilder<String> reader(MessageId start) {
    return client.newReader(Schema.STRING).topic(topic).startMessageId(start);
  }

  static List<String> readToEnd(Reader<String> reader) throws Exception {
    var values = new ArrayList<String>();
    while (reader.hasMessageAvailable()) {
      values.add(Objects.requireNonNull(reader.readNext(PATIENCE_SECONDS, SECONDS), "nothing arrived").getValue());
    }
    return values;
  }

  /** A time after all that has been sent, and before all that will be. */
  static long momentBetweenSends() throws Exception {
    Thread.sleep(5);
    long moment = System.currentTimeMillis();
    Thread.sleep(5);
    return moment;
  }

  public void aReaderStartsAtEitherEnd() throws Exception {
    expect(List.of(), readToEnd(reader(MessageId.earliest).create()));
    var producer = producer().create();
    send(producer, 0, 5);
    var latest = reader(MessageId.latest).create();
    expect(List.of(), readToEnd(latest));
    expect(List.of("4"), readToEnd(reader(MessageId.latest).startMessageIdInclusive().create()));
    send(producer, 5, 7);
    expect(numbers(5, 7), readToEnd(latest));
    expect(numbers(0, 7), readToEnd(reader(MessageId.earliest).create()));
  }

  public void aCompactedTopicHasTheLastValueOfEachKey() throws Exception {
    var producer = batching().compressionType(CompressionType.LZ4).create();
    for (int from = 0; from < 30; from += 3) send(producer, from, from + 3);
    producer.newMessage().key("key-3").value("30").sendAsync();
    producer.newMessage().key("key-4").value(null).sendAsync();
    producer.flush();
    String path = "persistent/" + namespace + "/events/compaction";
    admin("PUT", path, "");
    while (!admin("GET", path, "").contains("SUCCESS")) Thread.sleep(10);
    var kept = List.of("25", "26", "27", "30");
    expect(kept, readToEnd(reader(MessageId.earliest).readCompacted(true).receiverQueueSize(2).create()));
    expect(32, readToEnd(reader(MessageId.earliest).create()).size());
    var table = client.newTableView(Schema.STRING).topic(topic).create();
    expectInAnyOrder(kept, List.copyOf(table.values()));
    var consumer = consumer(Exclusive).readCompacted(true).enableBatchIndexAcknowledgment(false).subscribe();
    expect(kept, take(consumer, 4));
    consumer.close();
    expectBacklog(List.of());
  }

  public void anInclusiveReaderAtLatestGetsTheEndOfABatch() throws Exception {
    send(batching().create(), 0, 5);
    expect(List.of(), readToEnd(reader(MessageId.latest).create()));
    expect(List.of("4"), readToEnd(reader(MessageId.latest).startMessageIdInclusive().create()));
  }

  public void aReaderStartsAtAnIdEvenInsideABatch() throws Exception {
    var ids = new ArrayList<>(send(producer().create(), 0, 5));
    ids.addAll(send(batching().create(), 5, 10));
    for (int start : List.of(2, 7)) {
      expect(numbers(start + 1, 10), readToEnd(reader(ids.get(start)).create()));
      expect(numbers(start, 10), readToEnd(reader(ids.get(start)).startMessageIdInclusive().create()));
    }
  }

  public void aReaderStartsAtTheIdOfAMessageSplitOutOfABatch() throws Exception {
    var owner = consumer(Key_Shared).consumerName("consumerName-0").subscribe();
    consumer(Key_Shared).consumerName("consumerName-1").subscribe();
    send(batching().create(), 0, 10);
    var split = next(owner);
    expect("3", split.getValue());
    expect(numbers(4, 10), readToEnd(reader(split.getMessageId()).create()));
    expect(numbers(3, 10), readToEnd(reader(split.getMessageId()).startMessageIdInclusive().create()));
  }

  public void aReaderStartsByAge() throws Exception {
    send(producer().create(), 0, 3);
    var reader = client.newReader(Schema.STRING).topic(topic).startMessageFromRollbackDuration(1, HOURS).create();
    expect("0", reader.readNext(PATIENCE_SECONDS, SECONDS).getValue());
  }

  public void aReaderSeesOnlyItsHashRange() throws Exception {
    send(producer().create(), 0, 10);
    var reader = reader(MessageId.earliest).keyHashRange(Range.of(0, 10_000)).create();
    for (String number : List.of("1", "6")) expect(number, reader.readNext(PATIENCE_SECONDS, SECONDS).getValue());
  }

  public void ackedMessagesStayReadable() throws Exception {
    send(producer().create(), 0, 5);
    try (var consumer = consumer(Exclusive).subscribe()) {
      take(consumer, 5);
    }
    expect(numbers(0, 5), readToEnd(reader(MessageId.earliest).create()));
  }

  public void aConsumerSeeksById() throws Exception {
    var ids = new ArrayList<>(send(producer().create(), 0, 5));
    ids.addAll(send(batching().create(), 5, 10));
    for (var type : SubscriptionType.values()) {
      // The client would send grouped batch-index acks after the seek, where they would hide messages.
      var consumer = consumer(type).subscriptionName(type.name())
          .acknowledgmentGroupTime(0, SECONDS)
          .startMessageIdInclusive()
          .subscribe();
      take(consumer, 10);
      for (int target : List.of(2, 7)) {
        consumer.seek(ids.get(target));
        expectInAnyOrder(numbers(target, 10), take(consumer, 10 - target));
      }
      consumer.seek(MessageId.earliest);
      expectInAnyOrder(numbers(0, 10), take(consumer, 10));
    }
  }

  public void consumersAndReadersSeekByTime() throws Exception {
    var producer = producer().create();
    send(producer, 0, 5);
    long moment = momentBetweenSends();
    send(producer, 5, 10);
    var consumer = consumer(Exclusive).subscribe();
    take(consumer, 10);
    consumer.seek(moment);
    expect(numbers(5, 10), take(consumer, 5));
    var reader = reader(MessageId.latest).create();
    reader.seek(moment);
    expect(numbers(5, 10), readToEnd(reader));
  }

  public void theLastMessageIdNamesTheEndOfABatch() throws Exception {
    var consumer = consumer(Exclusive).subscribe();
    for (var builder : List.of(producer(), batching())) {
      var last = send(builder.create(), 0, 5).get(4);
      expect(0, last.compareTo(consumer.getLastMessageIds().get(0)));
    }
  }

  public void aTableViewHoldsTheLastValueOfEachKey() throws Exception {
    send(batching().create(), 0, 20);
    var table = client.newTableViewBuilder(Schema.STRING).topic(topic).createAsync().get(PATIENCE_SECONDS, SECONDS);
    expectInAnyOrder(numbers(15, 20), List.copyOf(table.values()));
  }
}
