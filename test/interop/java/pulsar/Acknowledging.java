import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

class Acknowledging extends Scene {
  public void individualAcksLeaveHoles() throws Exception {
    send(producer().create(), 0, 5);
    try (var consumer = consumer(Shared).subscribe()) {
      var messages = receive(consumer, 5);
      for (int index : List.of(0, 2, 4)) consumer.acknowledge(messages.get(index));
    }
    expectBacklog(List.of("1", "3"));
  }

  public void aCumulativeAckCoversAllBeforeIt() throws Exception {
    send(producer().create(), 0, 10);
    try (var consumer = consumer(Exclusive).subscribe()) {
      consumer.acknowledgeCumulative(receive(consumer, 10).get(6));
    }
    expectBacklog(numbers(7, 10));
  }

  public void aCumulativeAckCanStopInsideABatch() throws Exception {
    var producer = batching().create();
    send(producer, 0, 5);
    send(producer, 5, 10);
    try (var consumer = consumer(Failover).enableBatchIndexAcknowledgment(true).subscribe()) {
      consumer.acknowledgeCumulative(receive(consumer, 10).get(6));
    }
    expectBacklog(numbers(7, 10));
  }

  public void batchIndexAcksReachPastTheFirstWord() throws Exception {
    send(batching().create(), 0, 200);
    var unacked = List.of("1", "63", "64", "130");
    try (var consumer = consumer(Shared).enableBatchIndexAcknowledgment(true).subscribe()) {
      for (var message : receive(consumer, 200)) {
        if (!unacked.contains(message.getValue())) consumer.acknowledge(message);
      }
    }
    expectBacklog(unacked);
  }

  public void acksGetReceipts() throws Exception {
    send(producer().create(), 0, 4);
    try (var consumer = consumer(Exclusive).isAckReceiptEnabled(true).subscribe()) {
      var messages = receive(consumer, 4);
      consumer.acknowledgeAsync(messages.get(3)).get(PATIENCE_SECONDS, SECONDS);
      consumer.acknowledgeCumulativeAsync(messages.get(1)).get(PATIENCE_SECONDS, SECONDS);
    }
    expectBacklog(List.of("2"));
  }

  public void eachNackRaisesTheRedeliveryCount() throws Exception {
    send(producer().create(), 0, 1);
    for (var type : List.of(Shared, Key_Shared)) {
      var consumer = consumer(type).subscriptionName(type.name()).subscribe();
      for (int count = 0; count < 3; count++) {
        var message = next(consumer);
        expect(count, message.getRedeliveryCount());
        consumer.negativeAcknowledge(message);
      }
    }
  }

  public void anExclusiveConsumerRewindsToWhatItHasNotAcked() throws Exception {
    send(producer().create(), 0, 6);
    var consumer = consumer(Exclusive).acknowledgmentGroupTime(0, SECONDS).subscribe();
    take(consumer, 2);
    for (int round = 0; round < 3; round++) {
      expect(numbers(2, 6), values(receive(consumer, 4)));
      consumer.redeliverUnacknowledgedMessages();
    }
  }

  public void anAckTimeoutBringsAMessageBack() throws Exception {
    send(producer().create(), 0, 1);
    var consumer = consumer(Shared).ackTimeout(1, SECONDS).ackTimeoutTickTime(100, MILLISECONDS).subscribe();
    expect(List.of("0", "0"), values(receive(consumer, 2)));
  }

  public void aPoisonMessageEndsInTheDeadLetterTopic() throws Exception {
    var policy = DeadLetterPolicy.builder()
        .maxRedeliverCount(2)
        .deadLetterTopic(topic + "-dead")
        .initialSubscriptionName("workers")
        .build();
    var consumer = consumer(Shared).deadLetterPolicy(policy).messageListener(Consumer::negativeAcknowledge);
    consumer.subscribe();
    send(producer().create(), 0, 1);
    var dead = next(subscriber(Exclusive).topic(topic + "-dead").subscribe());
    expect(List.of("0", "key-0", topic), List.of(dead.getValue(), dead.getKey(), dead.getProperty("REAL_TOPIC")));
  }

  public void aRetryTopicBringsAMessageBackLater() throws Exception {
    var policy = DeadLetterPolicy.builder().maxRedeliverCount(2).deadLetterTopic(topic + "-dead").build();
    var consumer = consumer(Shared).enableRetry(true).deadLetterPolicy(policy).subscribe();
    send(producer().create(), 0, 1);
    for (String attempts : Arrays.asList(null, "1", "2")) {
      var message = next(consumer);
      expect(attempts, message.getProperty("RECONSUMETIMES"));
      consumer.reconsumeLater(message, 100, MILLISECONDS);
    }
    expect("0", next(subscriber(Exclusive).topic(topic + "-dead").subscribe()).getValue());
  }
}
