import static java.util.concurrent.TimeUnit.*;

import java.util.*;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.common.policies.data.*;

/** Fills a namespace, runs `keyway migrate`, and notes what clients then find on the Keyway that KEYWAY_URL names. */
class Migration extends Scenario {
  public static class Order {
    public int id;
  }

  public static class PricedOrder {
    public int id;
    public String price;
  }

  public void moveIn() throws Exception {
    admin.namespaces().setNamespaceMessageTTL(namespace, 86_400);
    admin.namespaces().grantPermissionOnNamespace(namespace, "billing", Set.of(AuthAction.produce));
    admin.namespaces().setDeduplicationStatus(namespace, true);
    admin.namespaces().setRetention(namespace, new RetentionPolicies(-1, -1));
    admin.namespaces().setBacklogQuota(namespace, BacklogQuota.builder()
        .limitSize(1 << 30).retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build());

    var cumulative = consumer(SubscriptionType.Exclusive).subscriptionName("up to 6").enableBatchIndexAcknowledgment(true).subscribe();
    var holes = consumer(SubscriptionType.Shared).subscriptionName("holes+ü").enableBatchIndexAcknowledgment(true)
        .subscriptionProperties(Map.of("team", "billing")).subscribe();
    var done = consumer(SubscriptionType.Failover).subscriptionName("done").subscribe();
    var events = batching().compressionType(CompressionType.ZSTD).create();
    for (int from = 0; from < 20; from += 5) send(events, from, from + 5);
    fillOthers();

    note("a first copy", migrate());
    for (int from = 20; from < 30; from += 5) send(events, from, from + 5);
    note("finishing with clients", migrate("--finish"));
    cumulative.acknowledgeCumulative(receive(cumulative, 30).get(6));
    var acked = Set.of(0, 1, 2, 3, 4, 7, 10, 11, 12, 13, 14, 21, 23, 25, 26, 27, 28, 29);
    for (var message : receive(holes, 30)) if (acked.contains(Integer.valueOf(message.getValue()))) holes.acknowledge(message);
    var all = receive(done, 30);
    done.acknowledgeCumulative(all.get(29));
    for (var each : List.of(events, cumulative, holes, done)) each.close();
    note("finishing", migrate("--finish"));

    admin = PulsarAdmin.builder().serviceHttpUrl(System.getenv("KEYWAY_URL")).build();
    client = connect(clientBuilder().serviceUrl(System.getenv("KEYWAY_URL")));
    note("subscriptions", admin.topics().getSubscriptions(topic).stream().sorted().toList());
    note("properties", admin.topics().getSubscriptionProperties(topic, "holes+ü"));
    note("after a cumulative ack", drain(consumer(SubscriptionType.Exclusive).subscriptionName("up to 6").subscribe(), 23));
    note("around single acks", drain(consumer(SubscriptionType.Shared).subscriptionName("holes+ü").subscribe(), 12));
    note("all acked", drain(consumer(SubscriptionType.Failover).subscriptionName("done").subscribe(), 0));
    var history = receive(consumer(SubscriptionType.Exclusive).subscribe(), 30);
    note("the history has the same metadata", metadataOf(history).equals(metadataOf(all)));
    note("time to live", admin.namespaces().getNamespaceMessageTTL(namespace));
    note("grants", admin.namespaces().getPermissions(namespace));
    note("roles make topics", admin.namespaces().getAutoTopicCreation(namespace).isAllowAutoTopicCreation());
    note("deduplication", admin.namespaces().getDeduplicationStatus(namespace));
    note("retention", admin.namespaces().getRetention(namespace));
    note("quota", admin.namespaces().getBacklogQuotaMap(namespace));
    noteOthers();
  }

  private void fillOthers() throws Exception {
    admin.topics().createPartitionedTopic(topic("orders"), 2);
    admin.topics().createSubscription(topic("orders"), "workers", MessageId.earliest);
    admin.topicPolicies().setMaxUnackedMessagesOnConsumer(topic("orders"), 77);
    try (var producer = client.newProducer(Schema.AVRO(Order.class)).topic(topic("orders")).create()) {
      producer.newMessage().key("a").value(new Order()).send();
      var priced = new PricedOrder();
      priced.price = "9.99";
      var renamed = Schema.AVRO(PricedOrder.class).getSchemaInfo().getSchemaDefinition().replace("PricedOrder", "Order");
      var schema = Schema.AVRO(SchemaDefinition.<PricedOrder>builder().withJsonDef(renamed).build());
      var generic = Schema.generic(schema.getSchemaInfo());
      producer.newMessage(generic).key("b").value(generic.newRecordBuilder().set("id", 1).set("price", priced.price).build()).send();
    }
    try (var producer = producer().topic(topic("large")).enableChunking(true).chunkMaxMessageSize(1000).create()) {
      producer.send("x".repeat(3500));
      producer.newMessage().value("tomorrow").deliverAfter(1, DAYS).send();
      producer.send("today");
    }
    admin.topics().terminateTopic(topic("large"));
    try (var producer = producer().topic(topic("table")).create()) {
      send(producer, 0, 12);
    }
    admin.topics().triggerCompaction(topic("table"));
    awaitCompaction();
    try (var producer = producer().topic(topic("payments")).sendTimeout(0, SECONDS).create();
        var transacting = connect(clientBuilder().enableTransaction(true));
        var inTransaction = transacting.newProducer(Schema.STRING).topic(topic("payments")).sendTimeout(0, SECONDS).create()) {
      producer.send("plain");
      for (String outcome : List.of("aborted", "committed", "aborted")) {
        var transaction = transacting.newTransaction().build().get();
        inTransaction.newMessage(transaction).value(outcome).send();
        (outcome.equals("committed") ? transaction.commit() : transaction.abort()).get();
      }
    }
  }

  private void noteOthers() throws Exception {
    note("partitions", admin.topics().getPartitionedTopicMetadata(topic("orders")).partitions);
    note("a topic's policy", admin.topicPolicies().getMaxUnackedMessagesOnConsumer(topic("orders")));
    var orders = client.newConsumer(Schema.AUTO_CONSUME()).topic(topic("orders")).subscriptionName("workers").subscribe();
    note("each order's fields", receive(orders, 2).stream()
        .map(order -> order.getKey() + order.getValue().getFields().stream().map(field -> field.getName()).toList())
        .sorted().toList());
    note("lengths", drain(consumer(SubscriptionType.Shared, topic("large")).subscribe(), 2).stream().map(String::length).toList());
    perform("sending to a terminated topic", () -> producer().topic(topic("large")).create().send("more"));
    awaitCompaction();
    note("the compacted view", drain(consumer(SubscriptionType.Exclusive, topic("table")).readCompacted(true).subscribe(), 5));
    note("transactions", drain(consumer(SubscriptionType.Exclusive, topic("payments")).subscribe(), 2));
  }

  private void awaitCompaction() throws Exception {
    eventually("compaction", "SUCCESS", () -> admin.topics().compactionStatus(topic("table")).status.name());
  }

  private static List<String> metadataOf(List<Message<String>> messages) {
    return messages.stream()
        .map(each -> List.of(each.getKey(), each.getPublishTime(), each.getProducerName(), each.getSequenceId()).toString())
        .toList();
  }

  /** The last line that the command printed. */
  private String migrate(String... options) throws Exception {
    var command = new ArrayList<>(List.of(System.getenv("KEYWAY_COMMAND").split("\n")));
    command.addAll(List.of("migrate", "--yes", "--from", System.getenv("HTTP_URL"), "--namespace", namespace));
    command.addAll(List.of(options));
    var process = new ProcessBuilder(command).redirectErrorStream(true).start();
    var lines = process.inputReader().lines().toList();
    String failures = lines.get(lines.size() - 1).contains("could not be moved") ? " " + lines : "";
    return lines.get(lines.size() - 1).replace(System.getenv("HTTP_URL"), "ORIGIN") + failures;
  }
}
