import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;

/** The admin calls that make, move and describe subscriptions. */
class Cursors extends Scenario {
  /** Leaves the subscription with no consumer, and with these of the messages acked. */
  List<MessageId> fill(int count, int... acked) throws Exception {
    try (var consumer = consumer(Shared).subscribe(); var producer = producer().create()) {
      var ids = send(producer, 0, count);
      var messages = receive(consumer, count);
      for (int index : acked) consumer.acknowledge(messages.get(index));
      return ids;
    }
  }

  public void skip() throws Exception {
    fill(8, 1, 2);
    perform("skip 3", () -> admin.topics().skipMessages(topic, "workers", 3));
    note("backlog", backlog());
    try (var consumer = consumer(Shared).subscribe()) {
      note("left", drain(consumer, 3));
    }
    perform("skip past the end", () -> admin.topics().skipMessages(topic, "workers", 100));
    note("backlog", backlog());
    send(producer().create(), 8, 9);
    note("later", drain(consumer(Shared).subscribe(), 1));
    perform("no subscription", () -> admin.topics().skipMessages(topic, "nobody", 1));
    perform("no topic", () -> admin.topics().skipMessages(topic("none"), "workers", 1));
  }

  public void clearBacklogKeepsConsumersAttached() throws Exception {
    var consumer = consumer(Shared).subscribe();
    var producer = producer().create();
    send(producer, 0, 4);
    receive(consumer, 4);
    perform("clear", () -> admin.topics().skipAllMessages(topic, "workers"));
    note("backlog", backlog());
    send(producer, 4, 5);
    note("later", drain(consumer, 1));
    note("was disconnected", consumer.getLastDisconnectedTimestamp() != 0);
    perform("no subscription", () -> admin.topics().skipAllMessages(topic, "nobody"));
  }

  public void clearBacklogOfNamespace() throws Exception {
    fill(3);
    admin.topics().createSubscription(topic, "audit", MessageId.earliest);
    perform("one subscription", () -> admin.namespaces().clearNamespaceBacklogForSubscription(namespace, "audit"));
    note("backlogs", backlogs());
    perform("all", () -> admin.namespaces().clearNamespaceBacklog(namespace));
    note("backlogs", backlogs());
    perform("unsubscribe", () -> admin.namespaces().unsubscribeNamespace(namespace, "audit"));
    note("backlogs", backlogs());
  }

  Map<String, Long> backlogs() throws Exception {
    var backlogs = new TreeMap<String, Long>();
    admin.topics().getStats(topic, true).getSubscriptions().forEach((name, each) -> backlogs.put(name, each.getMsgBacklog()));
    return backlogs;
  }

  public void expireByAge() throws Exception {
    fill(3);
    admin.topics().createSubscription(topic, "audit", MessageId.earliest);
    perform("nothing so old", () -> admin.topics().expireMessages(topic, "workers", 3600));
    note("backlogs", backlogs());
    Thread.sleep(2100);
    perform("one subscription", () -> admin.topics().expireMessages(topic, "workers", 1));
    eventually("backlogs", Map.of("audit", 3L, "workers", 0L), this::backlogs);
    // Pulsar refuses the call if some subscription has no backlog.
    admin.topics().deleteSubscription(topic, "workers");
    perform("all", () -> admin.topics().expireMessagesForAllSubscriptions(topic, 1));
    eventually("backlogs", Map.of("audit", 0L), this::backlogs);
    perform("no subscription", () -> admin.topics().expireMessages(topic, "nobody", 1));
  }

  public void expireByPosition() throws Exception {
    var ids = fill(6);
    perform("up to 2", () -> admin.topics().expireMessages(topic, "workers", ids.get(2), false));
    eventually("backlog", 3L, this::backlog);
    note("expired", admin.topics().getStats(topic).getSubscriptions().get("workers").getTotalMsgExpired());
    note("left", drain(consumer(Shared).subscribe(), 3));
  }

  public void analyzeBacklog() throws Exception {
    var ids = fill(4, 1);
    var producer = batching().create();
    send(producer, 4, 9);
    send(producer, 9, 12);
    for (var from : List.of(Optional.<MessageId>empty(), Optional.of(ids.get(3)))) {
      var result = admin.topics().analyzeSubscriptionBacklog(topic, "workers", from);
      note("entries, messages", List.of(result.getEntries(), result.getMessages()));
      note("accepted", List.of(result.getFilterAcceptedEntries(), result.getFilterAcceptedMessages()));
      note("aborted", result.isAborted());
    }
    attempt("no subscription", () -> admin.topics().analyzeSubscriptionBacklog(topic, "nobody", Optional.empty()));
  }

  public void subscriptionBeforeItsTopic() throws Exception {
    perform("create", () -> admin.topics().createSubscription(topic, "workers", MessageId.latest));
    note("topics", admin.topics().getList(namespace).stream().filter(name -> !name.contains("__")).toList());
    perform("again", () -> admin.topics().createSubscription(topic, "workers", MessageId.latest));
    send(producer().create(), 0, 2);
    note("kept", drain(consumer(Shared).subscribe(), 2));
  }

  public void properties() throws Exception {
    admin.topics().createSubscription(topic, "made", MessageId.latest, false, Map.of("team", "billing"));
    note("from the admin", propertiesOf("made"));
    consumer(Shared).subscriptionProperties(Map.of("a", "1", "b", "é")).subscribe().close();
    note("from a consumer", propertiesOf("workers"));
    consumer(Shared).subscriptionProperties(Map.of("c", "3")).subscribe().close();
    note("after another consumer", propertiesOf("workers"));
    admin.topics().updateSubscriptionProperties(topic, "workers", Map.of("b", "2"));
    note("updated", propertiesOf("workers"));
    admin.topics().resetCursor(topic, "workers", MessageId.earliest);
    admin.topics().unload(topic);
    note("after a seek and an unload", propertiesOf("workers"));
    note("in stats", admin.topics().getStats(topic).getSubscriptions().get("workers").getSubscriptionProperties());
    admin.topics().deleteSubscription(topic, "workers");
    attempt("deleted", () -> propertiesOf("workers"));
    admin.topics().createSubscription(topic, "workers", MessageId.latest);
    note("made again", propertiesOf("workers"));
  }

  public void propertiesOfPartitions() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    admin.topics().createSubscription(topic, "workers", MessageId.latest, false, Map.of("a", "1"));
    admin.topics().updateSubscriptionProperties(topic, "workers", Map.of("a", "2"));
    note("whole", propertiesOf("workers"));
    admin.topics().updatePartitionedTopic(topic, 3);
    note("new partition", admin.topics().getSubscriptionProperties(topic + "-partition-2", "workers"));
  }

  Map<String, String> propertiesOf(String subscription) throws Exception {
    return new TreeMap<>(admin.topics().getSubscriptionProperties(topic, subscription));
  }

  public void internalStats() throws Exception {
    var ids = fill(8, 0, 1, 3, 4, 6);
    admin.topics().createSubscription(topic, "audit", MessageId.earliest);
    var stats = admin.topics().getInternalStats(topic);
    String ledger = ((MessageIdAdv) ids.get(0)).getLedgerId() + ":";
    note("entries", List.of(stats.entriesAddedCounter, stats.numberOfEntries, stats.currentLedgerEntries));
    note("last", stats.lastConfirmedEntry.replace(ledger, "L:"));
    note("ledgers", stats.ledgers.stream().map(each -> (each.ledgerId + ":").equals(ledger) + " " + each.offloaded).toList());
    note("state", stats.state);
    new TreeMap<>(stats.cursors).forEach((name, cursor) -> {
      note(name + " mark", cursor.markDeletePosition.replace(ledger, "L:"));
      note(name + " acked", cursor.individuallyDeletedMessages.replace(ledger, "L:"));
      note(name + " ranges", cursor.totalNonContiguousDeletedMessagesRange);
      note(name + " consumed", cursor.messagesConsumedCounter);
    });
    attempt("no topic", () -> admin.topics().getInternalStats(topic("none")));
  }

  public void internalStatsOfPartitions() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    consumer(Shared).subscribe();
    var stats = admin.topics().getPartitionedInternalStats(topic);
    note("partitions", stats.metadata.partitions);
    new TreeMap<>(stats.partitions).forEach((name, each) -> note(name, each.lastConfirmedEntry.replaceAll("^\\d+", "L") + " " + each.cursors.keySet()));
  }

  public void callsForOnePartitionOnly() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    admin.topics().createSubscription(topic, "workers", MessageId.earliest);
    perform("skip", () -> admin.topics().skipMessages(topic, "workers", 1));
    attempt("peek", () -> admin.topics().peekMessages(topic, "workers", 1));
    attempt("examine", () -> admin.topics().examineMessage(topic, "latest", 1));
    attempt("id by time", () -> admin.topics().getMessageIdByTimestamp(topic, 1));
    attempt("terminate", () -> admin.topics().terminateTopic(topic));
    perform("clear", () -> admin.topics().skipAllMessages(topic, "workers"));
  }
}
