import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import java.util.concurrent.Callable;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.*;

/** What applications catch, and the words that they and their runbooks look for. */
class Errors extends Scenario {
  /** Notes the exception's type, and whether its message has Pulsar's words. */
  void refused(String label, String words, Action action) {
    try {
      action.run();
      note(label, "ok");
    } catch (Exception error) {
      String message = String.valueOf(causeOf(error).getMessage());
      note(label, typeOf(error) + ", " + (message.contains(words) ? words : "but: " + message));
    }
  }

  public void consumers() throws Exception {
    var first = consumer(Exclusive).subscribe();
    refused("second exclusive", "Exclusive consumer is already connected", () -> consumer(Exclusive).subscribe());
    refused("another type", "Subscription is of different type", () -> consumer(Shared).subscribe());
    first.close();
    var shared = consumer(Shared).subscribe();
    consumer(Shared).subscribe();
    refused("exclusive on shared", "Subscription is of different type", () -> consumer(Exclusive).subscribe());
    refused("unsubscribe beside another", "Unconnected or shared consumer attempting to unsubscribe", shared::unsubscribe);
    refused("not durable", "Durable subscription with the same name already exists", () -> consumer(Shared).subscriptionMode(SubscriptionMode.NonDurable).subscribe());
    consumer(Shared).subscriptionName("passing").subscriptionMode(SubscriptionMode.NonDurable).subscribe();
    refused("durable", "NonDurable subscription with the same name already exists", () -> consumer(Shared).subscriptionName("passing").subscribe());
  }

  public void keySharing() throws Exception {
    consumer(Key_Shared).keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(0, 99))).subscribe();
    refused("overlap", "Range conflict with consumer", () -> consumer(Key_Shared).keySharedPolicy(KeySharedPolicy.stickyHashRange().ranges(Range.of(50, 150))).subscribe());
    refused("automatic beside sticky", "Subscription is of different", () -> consumer(Key_Shared).subscribe());
    consumer(Key_Shared).subscriptionName("ordered").subscribe();
    refused("out of order beside ordered", "Subscription is of different type", () -> consumer(Key_Shared).subscriptionName("ordered").keySharedPolicy(KeySharedPolicy.autoSplitHashRange().setAllowOutOfOrderDelivery(true)).subscribe());
  }

  public void producers() throws Exception {
    var first = producer().producerName("till").create();
    refused("same name", "Producer with name 'till' is already connected to topic", () -> producer().producerName("till").create());
    refused("exclusive beside shared", "Topic has existing shared producers", () -> producer().accessMode(ProducerAccessMode.Exclusive).create());
    first.close();
    var exclusive = producer().accessMode(ProducerAccessMode.Exclusive).create();
    refused("shared beside exclusive", "Topic has an existing exclusive producer", () -> producer().create());
    refused("second exclusive", "Topic has an existing exclusive producer", () -> producer().accessMode(ProducerAccessMode.Exclusive).create());
  }

  public void schemas() throws Exception {
    send(producer().create(), 0, 1);
    refused("producer", "Incompatible schema", () -> client.newProducer(Schema.INT32).topic(topic).create());
    refused("consumer", "Incompatible schema", () -> client.newConsumer(Schema.INT32).topic(topic).subscriptionName("s").subscribe());
  }

  public void lookups() throws Exception {
    attempt("no topic", () -> client.getPartitionsForTopic(topic, false).get());
    admin.topics().createPartitionedTopic(topic, 2);
    attempt("no such partition", () -> producer().topic(topic + "-partition-5").create());
  }

  public void adminOnTopics() throws Exception {
    var topics = admin.topics();
    refused("stats", "not found", () -> topics.getStats(topic));
    refused("partitioned stats", "not found", () -> topics.getPartitionedStats(topic, false));
    refused("delete", "not found", () -> topics.delete(topic));
    refused("subscriptions", "not found", () -> topics.getSubscriptions(topic));
    refused("metadata", "not found", () -> topics.getPartitionedTopicMetadata(topic));
    topics.createNonPartitionedTopic(topic);
    refused("create again", "This topic already exists", () -> topics.createNonPartitionedTopic(topic));
    refused("partition it", "This topic already exists", () -> topics.createPartitionedTopic(topic, 2));
    refused("grow it", "is not the partitioned topic", () -> topics.updatePartitionedTopic(topic, 2));
    refused("delete as partitioned", "is a non-partitioned topic", () -> topics.deletePartitionedTopic(topic));
    topics.createPartitionedTopic(topic("parts"), 3);
    refused("shrink", "can't be less than the current partitions", () -> topics.updatePartitionedTopic(topic("parts"), 2));
    producer().topic(topic("used")).create();
    refused("delete in use", "Topic has", () -> topics.delete(topic("used")));
  }

  public void adminOnSubscriptions() throws Exception {
    var topics = admin.topics();
    consumer(Shared).subscribe();
    refused("create again", "Subscription already exists for topic", () -> topics.createSubscription(topic, "workers", MessageId.latest));
    refused("delete in use", "Subscription has active connected consumers", () -> topics.deleteSubscription(topic, "workers"));
    refused("delete none", "Subscription nobody not found for topic", () -> topics.deleteSubscription(topic, "nobody"));
    refused("reset none", "Subscription nobody not found for topic", () -> topics.resetCursor(topic, "nobody", 1));
  }

  public void adminOnNamespaces() throws Exception {
    var namespaces = admin.namespaces();
    refused("create again", "Namespace already exists", () -> namespaces.createNamespace(namespace));
    refused("policies of none", "Namespace does not exist", () -> namespaces.getPolicies(namespace + "-none"));
    admin.topics().createNonPartitionedTopic(topic);
    refused("delete with topics", "Cannot delete non empty namespace", () -> namespaces.deleteNamespace(namespace));
    refused("no tenant", "Tenant does not exist", () -> admin.tenants().getTenantInfo("nobody"));
  }
}
