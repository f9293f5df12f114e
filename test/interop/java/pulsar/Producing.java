import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.ProducerAccessMode.*;

import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

class Producing extends Scene {
  public void aMessageKeepsItsMetadata() throws Exception {
    var producer = producer().producerName("till").create();
    var id = producer.newMessage().key("キー").property("shop", "north")
        .eventTime(1234).sequenceId(7).value("sale").send();
    producer.newMessage().key("gone").value(null).send();
    var consumer = consumer(SubscriptionType.Exclusive).subscribe();
    var sale = next(consumer);
    expect(List.of(id, "キー", "sale"), List.of(sale.getMessageId(), sale.getKey(), sale.getValue()));
    expect(Map.of("shop", "north"), sale.getProperties());
    expect(List.of("till", 1234L, 7L), List.of(sale.getProducerName(), sale.getEventTime(), sale.getSequenceId()));
    expect(null, next(consumer).getValue());
  }

  public void everyCompressionWorksBatchedOrNot() throws Exception {
    var consumer = consumer(SubscriptionType.Exclusive).subscribe();
    for (var compression : CompressionType.values()) {
      for (var builder : List.of(producer(), batching())) {
        var ids = send(builder.compressionType(compression).create(), 0, 20);
        var messages = receive(consumer, 20);
        expect(numbers(0, 20), values(messages));
        expect(ids, messages.stream().map(Message::getMessageId).toList());
      }
    }
  }

  public void chunksOfAMessageStayWithOneConsumer() throws Exception {
    var producer = producer().enableChunking(true).chunkMaxMessageSize(1000).create();
    var sent = numbers(0, 6).stream().map(number -> number.repeat(10_000)).toList();
    for (var type : List.of(SubscriptionType.Shared, SubscriptionType.Key_Shared)) {
      var arrivals = new LinkedBlockingQueue<String>();
      var builder = consumer(type).subscriptionName(type.name())
          .subscriptionInitialPosition(SubscriptionInitialPosition.Latest)
          .receiverQueueSize(4)
          .messageListener((consumer, message) -> {
            consumer.acknowledgeAsync(message);
            arrivals.add(message.getValue());
          });
      builder.clone().subscribe();
      builder.clone().subscribe();
      for (String value : sent) producer.sendAsync(value);
      var received = new HashSet<String>();
      for (int count = 0; count < sent.size(); count++) received.add(next(arrivals));
      check(received.equals(Set.copyOf(sent)), type + " damaged a message");
    }
  }

  public void aNackBringsBackEveryChunk() throws Exception {
    String large = "x".repeat(10_000);
    producer().enableChunking(true).chunkMaxMessageSize(1000).create().send(large);
    try (var consumer = consumer(SubscriptionType.Shared).subscribe()) {
      consumer.negativeAcknowledge(next(consumer));
      // Some clients name only the last chunk.
      var id = (MessageIdAdv) next(consumer).getMessageId();
      consumer.negativeAcknowledge(new org.apache.pulsar.client.impl.MessageIdImpl(id.getLedgerId(), id.getEntryId(), -1));
      check(take(consumer, 1).equals(List.of(large)), "it was damaged");
    }
    expectBacklog(List.of());
  }

  public void chunkingCarriesMoreThanTheLargestMessage() throws Exception {
    String large = "x".repeat(20 << 20);
    expectRefusal(InvalidMessageException.class, () -> producer().create().send(large));
    producer().enableChunking(true).create().send(large);
    try (var consumer = consumer(SubscriptionType.Exclusive).subscribe()) {
      check(take(consumer, 1).equals(List.of(large)), "it was damaged");
    }
    expectBacklog(List.of());
  }

  public void deduplicationDropsWhatAProducerRepeats() throws Exception {
    admin("POST", "namespaces/" + namespace + "/deduplication", "true");
    try (var producer = batching().producerName("till").create()) {
      expect(-1L, producer.getLastSequenceId());
      send(producer, 0, 3);
    }
    try (var producer = producer().producerName("till").create()) {
      expect(2L, producer.getLastSequenceId());
      for (int id : List.of(1, 2, 3, 3, 4)) producer.newMessage().sequenceId(id).value("" + id).send();
    }
    expectBacklog(numbers(0, 5));
  }

  public void withoutDeduplicationRepeatsAreKept() throws Exception {
    var producer = producer().create();
    for (String number : numbers(0, 2)) producer.newMessage().sequenceId(1).value(number).send();
    expectBacklog(numbers(0, 2));
  }

  public void aProducerNameIsUsedOnceAtATime() throws Exception {
    try (var holder = producer().producerName("till").create()) {
      expectRefusal(ProducerBusyException.class, producer().producerName("till")::create);
    }
    producer().producerName("till").create();
  }

  public void anExclusiveProducerKeepsOthersOut() throws Exception {
    producer().accessMode(Exclusive).create();
    expectRefusal(ProducerFencedException.class, producer().accessMode(Exclusive)::create);
    expectRefusal(ProducerBusyException.class, producer()::create);
  }

  public void aWaitingProducerTakesOver() throws Exception {
    var leader = producer().accessMode(Exclusive).create();
    var successor = producer().accessMode(WaitForExclusive).createAsync();
    send(leader, 0, 2);
    check(!successor.isDone(), "it did not wait");
    leader.close();
    try (var producer = successor.get(PATIENCE_SECONDS, SECONDS)) {
      send(producer, 2, 4);
    }
    expectBacklog(numbers(0, 4));
  }

  public void aFencingProducerOustsTheHolder() throws Exception {
    var ousted = producer().accessMode(Exclusive).create();
    send(ousted, 0, 1);
    try (var other = newClient().build()) {
      var usurper = other.newProducer(Schema.STRING).topic(topic).accessMode(ExclusiveWithFencing).create();
      expectRefusal(ProducerFencedException.class, () -> ousted.send("stale"));
      send(usurper, 1, 2);
      usurper.close();
    }
    expectBacklog(numbers(0, 2));
  }
}
