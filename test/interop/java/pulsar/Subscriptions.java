import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

class Subscriptions extends Scene {
  public void exclusiveAdmitsOneConsumer() throws Exception {
    var only = consumer(Exclusive).receiverQueueSize(10).subscribe();
    expectRefusal(ConsumerBusyException.class, consumer(Exclusive)::subscribe);
    expectRefusal(ConsumerBusyException.class, consumer(Shared)::subscribe);
    send(producer().create(), 0, 100);
    expect(numbers(0, 100), take(only, 100));
  }

  public void failoverHandsOverAtTheFirstUnackedMessage() throws Exception {
    var activated = new LinkedBlockingQueue<String>();
    var listener = new ConsumerEventListener() {
      public void becameActive(Consumer<?> consumer, int partition) {
        activated.add(consumer.getConsumerName());
      }

      public void becameInactive(Consumer<?> consumer, int partition) {}
    };
    var builder = consumer(Failover).consumerEventListener(listener);
    var primary = builder.clone().consumerName("primary").priorityLevel(0).subscribe();
    var standby = builder.clone().consumerName("a-standby").priorityLevel(1).subscribe();
    expect("primary", next(activated));
    send(producer().create(), 0, 10);
    expect(numbers(0, 4), take(primary, 4));
    primary.close();
    expect(numbers(4, 10), take(standby, 6));
    while (!next(activated).equals("a-standby")) continue;
  }

  public void sharedSpreadsWorkAndReassignsWhatALeaverHeld() throws Exception {
    var stayer = consumer(Shared).receiverQueueSize(2).subscribe();
    var leaver = consumer(Shared).receiverQueueSize(2).subscribe();
    send(producer().create(), 0, 20);
    next(leaver);
    leaver.close();
    expectInAnyOrder(numbers(0, 20), take(stayer, 20));
  }

  public void eachSubscriptionStartsWhereItAsks() throws Exception {
    var producer = producer().create();
    send(producer, 0, 3);
    var earliest = consumer(Exclusive).subscribe();
    var latest = consumer(Exclusive)
        .subscriptionName("latecomers")
        .subscriptionInitialPosition(SubscriptionInitialPosition.Latest)
        .subscribe();
    send(producer, 3, 5);
    expect(numbers(0, 5), take(earliest, 5));
    expect(numbers(3, 5), take(latest, 2));
  }

  public void unsubscribingForgetsTheCursor() throws Exception {
    var first = consumer(Shared).subscribe();
    send(producer().create(), 0, 3);
    take(first, 3);
    var second = consumer(Shared).subscribe();
    expectRefusal(PulsarClientException.class, () -> second.unsubscribeAsync().get());
    second.close();
    first.unsubscribe();
    expectBacklog(numbers(0, 3));
  }

  public void aConsumerWithNoQueueAsksForOneAtATime() throws Exception {
    var consumer = consumer(Shared).receiverQueueSize(0).subscribe();
    send(producer().create(), 0, 5);
    for (String number : numbers(0, 5)) {
      expect(number, consumer.receiveAsync().get(PATIENCE_SECONDS, SECONDS).getValue());
    }
  }

  public void aBatchLargerThanTheReceiverQueueStillMoves() throws Exception {
    var consumer = consumer(Shared).receiverQueueSize(4).subscribe();
    var producer = batching().create();
    for (int from = 0; from < 150; from += 50) send(producer, from, from + 50);
    expect(numbers(0, 150), take(consumer, 150));
  }

  public void aDelayedMessageWaitsOnSharedAndKeySharedOnly() throws Exception {
    var waiting = List.of(consumer(Shared).subscribe(), consumer(Key_Shared).subscriptionName("keyed").subscribe());
    var exclusive = consumer(Exclusive).subscriptionName("audit").subscribe();
    var producer = producer().create();
    long due = System.currentTimeMillis() + 3000;
    producer.newMessage().key("a").value("later").deliverAt(due).sendAsync();
    producer.newMessage().key("b").value("now").send();
    expect(List.of("later", "now"), take(exclusive, 2));
    for (var consumer : waiting) expect(List.of("now", "later"), take(consumer, 2));
    check(System.currentTimeMillis() >= due, "it came early");
  }
}
