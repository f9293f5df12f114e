import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.*;

class Statistics extends Scenario {
  static boolean isRecent(long time) {
    return Math.abs(time - System.currentTimeMillis()) < 600_000;
  }

  SubscriptionStats workers() throws Exception {
    return admin.topics().getStats(topic, true, true, true).getSubscriptions().get("workers");
  }

  public void countersAndTimes() throws Exception {
    var consumer = consumer(Shared).consumerName("a").receiverQueueSize(100).subscribe();
    send(producer().producerName("till").create(), 0, 6);
    var messages = receive(consumer, 6);
    for (int index : List.of(0, 2, 4)) consumer.acknowledge(messages.get(index));
    var stats = admin.topics().getStats(topic, true, true, true);
    note("in, out", List.of(stats.getMsgInCounter(), stats.getMsgOutCounter()));
    note("bytes", stats.getBytesInCounter() > 0 && stats.getBytesOutCounter() > 0 && stats.getBacklogSize() > 0);
    note("oldest in backlog", stats.getEarliestMsgPublishTimeInBacklogs() == messages.get(1).getPublishTime());
    note("last publish", isRecent(stats.getLastPublishTimeStamp()));
    var publisher = stats.getPublishers().get(0);
    note("publisher", List.of(publisher.getProducerName(), publisher.getAccessMode(), publisher.getProducerId()));
    var workers = workers();
    note("subscription", List.of(workers.getType(), workers.isDurable(), workers.getMsgBacklog(), workers.getUnackedMessages(), workers.getMsgOutCounter()));
    note("acked ranges", workers.getNonContiguousDeletedMessagesRanges());
    note("its oldest", workers.getEarliestMsgPublishTimeInBacklog() == messages.get(1).getPublishTime());
    note("its times", List.of(isRecent(workers.getLastConsumedTimestamp()), isRecent(workers.getLastAckedTimestamp()), isRecent(workers.getLastConsumedFlowTimestamp())));
    var own = workers.getConsumers().get(0);
    note("consumer", List.of(own.getConsumerName(), own.getAvailablePermits(), own.getUnackedMessages(), own.getMsgOutCounter()));
    note("its times", List.of(isRecent(own.getLastConsumedTimestamp()), isRecent(own.getLastAckedTimestamp()), isRecent(own.getLastConsumedFlowTimestamp())));
  }

  public void stickyRanges() throws Exception {
    consumer(Key_Shared).consumerName("a").keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(0, 99), Range.of(500, 599))).subscribe();
    consumer(Key_Shared).consumerName("b").keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(100, 499))).subscribe();
    var workers = workers();
    note("mode", workers.getKeySharedMode() + " " + workers.isAllowOutOfOrderDelivery());
    for (var each : workers.getConsumers())
      note(each.getConsumerName(), each.getKeyHashRangeArrays().stream().map(Arrays::toString).toList());
  }

  public void automaticRanges() throws Exception {
    for (String name : List.of("a", "b")) consumer(Key_Shared).consumerName(name).subscribe();
    var workers = workers();
    note("mode", workers.getKeySharedMode());
    var ranges = workers.getConsumers().stream().flatMap(each -> each.getKeyHashRangeArrays().stream())
        .sorted(Comparator.comparingInt(range -> range[0])).toList();
    boolean isSeamless = ranges.size() > 2;
    for (int index = 1; index < ranges.size(); index++) isSeamless &= ranges.get(index)[0] == ranges.get(index - 1)[1] + 1;
    note("the ranges have no gap or overlap", isSeamless);
  }
}
