import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.transaction.*;

class Transactions extends Scenario {
  @Override
  ClientBuilder clientBuilder() {
    return super.clientBuilder().enableTransaction(true);
  }

  Transaction begin() throws Exception {
    return client.newTransaction().withTransactionTimeout(5, MINUTES).build().get();
  }

  static void ack(Consumer<String> consumer, Message<String> message, Transaction transaction) throws Exception {
    consumer.acknowledgeAsync(message.getMessageId(), transaction).get();
  }

  static List<String> sorted(List<String> values) {
    return values.stream().sorted().toList();
  }

  public void acksOfTwoSubscriptions() throws Exception {
    var consumers = List.of(consumer(Shared).subscribe(), consumer(Key_Shared).subscriptionName("audit").subscribe());
    send(producer().create(), 0, 4);
    var kept = begin();
    var dropped = begin();
    for (var consumer : consumers) {
      var messages = receive(consumer, 4);
      for (int index = 0; index < 4; index++) ack(consumer, messages.get(index), index % 2 == 0 ? kept : dropped);
    }
    kept.commit().get();
    dropped.abort().get();
    for (var consumer : consumers) note("again", sorted(drain(consumer, 2)));
  }

  public void acksByBatchIndex() throws Exception {
    var consumer = consumer(Shared).enableBatchIndexAcknowledgment(true).subscribe();
    send(batching().create(), 0, 4);
    var messages = receive(consumer, 4);
    var kept = begin();
    var dropped = begin();
    consumer.acknowledgeAsync(List.of(messages.get(0).getMessageId(), messages.get(2).getMessageId()), kept).get();
    ack(consumer, messages.get(1), dropped);
    perform("taken", () -> ack(consumer, messages.get(2), begin()));
    kept.commit().get();
    dropped.abort().get();
    consumer.close();
    note("left", sorted(drain(consumer(Shared).enableBatchIndexAcknowledgment(true).subscribe(), 2)));
  }

  public void cumulativeAcks() throws Exception {
    var consumer = consumer(Failover).enableBatchIndexAcknowledgment(true).subscribe();
    var producer = batching().create();
    send(producer, 0, 3);
    send(producer, 3, 6);
    var messages = receive(consumer, 6);
    var dropped = begin();
    consumer.acknowledgeCumulativeAsync(messages.get(3).getMessageId(), dropped).get();
    perform("rival", () -> consumer.acknowledgeCumulativeAsync(messages.get(5).getMessageId(), begin()).get());
    dropped.abort().get();
    consumer.close();
    var next = consumer(Failover).enableBatchIndexAcknowledgment(true).subscribe();
    var again = receive(next, 6);
    note("again", values(again));
    var kept = begin();
    next.acknowledgeCumulativeAsync(again.get(4).getMessageId(), kept).get();
    kept.commit().get();
    next.close();
    note("left", drain(consumer(Failover).enableBatchIndexAcknowledgment(true).subscribe(), 1));
  }

  public void conflicts() throws Exception {
    var consumer = consumer(Shared).subscribe();
    send(producer().create(), 0, 3);
    var messages = receive(consumer, 3);
    var first = begin();
    ack(consumer, messages.get(0), first);
    perform("in another", () -> ack(consumer, messages.get(0), begin()));
    consumer.acknowledge(messages.get(1));
    perform("acked before", () -> ack(consumer, messages.get(1), begin()));
    first.commit().get();
    perform("committed before", () -> ack(consumer, messages.get(0), begin()));
    var last = begin();
    ack(consumer, messages.get(2), last);
    perform("twice in one", () -> ack(consumer, messages.get(2), last));
  }

  public void abortsLeadToTheDeadLetterTopic() throws Exception {
    var dead = consumer(Shared, topic("dead")).subscribe();
    var policy = DeadLetterPolicy.builder().maxRedeliverCount(1).deadLetterTopic(topic("dead")).build();
    var consumer = consumer(Shared).deadLetterPolicy(policy).subscribe();
    send(producer().create(), 0, 1);
    for (int round = 0; round < 2; round++) {
      var message = next(consumer);
      note("redeliveries", message.getRedeliveryCount());
      var transaction = begin();
      ack(consumer, message, transaction);
      transaction.abort().get();
    }
    note("dead", drain(dead, 1));
  }
}
