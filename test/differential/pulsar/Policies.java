import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;
import static org.apache.pulsar.common.policies.data.BacklogQuota.BacklogQuotaType.*;
import static org.apache.pulsar.common.policies.data.BacklogQuota.RetentionPolicy.*;

import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.*;

class Policies extends Scenario {
  static final String LARGE = "x".repeat(4000);
  static final DispatchRate RATE =
      DispatchRate.builder().dispatchThrottlingRateInMsg(3).dispatchThrottlingRateInByte(-1).ratePeriodInSecond(600).build();

  static BacklogQuota bySize(BacklogQuota.RetentionPolicy policy) {
    return BacklogQuota.builder().limitSize(10_000).retentionPolicy(policy).build();
  }

  /** Pulsar applies a topic's policy some time after it has answered. */
  <T> void cycle(String label, T value, Action set, Action remove, Callable<T> own, Callable<T> applied) throws Exception {
    T before = own.call();
    note(label + " unset", before + ", applied " + applied.call());
    set.run();
    eventually(label + " set", value, own);
    remove.run();
    eventually(label + " removed", before, own);
  }

  /** Pulsar looks at a backlog every few seconds, so this sends until a send does not succeed in time. */
  CompletableFuture<MessageId> sendUntilStopped(Producer<String> producer) throws Exception {
    for (int sent = 0; sent < 100; sent++) {
      var receipt = producer.sendAsync(LARGE);
      try {
        receipt.get(3, SECONDS);
      } catch (TimeoutException | ExecutionException stopped) {
        return receipt;
      }
      Thread.sleep(200);
    }
    throw new IllegalStateException("the producer was never stopped");
  }

  void ackAll(Consumer<String> consumer) throws Exception {
    for (Message<String> each; (each = consumer.receive(SILENCE_MILLIS, MILLISECONDS)) != null; ) consumer.acknowledge(each);
  }

  public void namespaceValues() throws Exception {
    var all = admin.namespaces();
    Action show = () -> {
      note("ttl", all.getNamespaceMessageTTL(namespace));
      note("quotas", new TreeMap<>(all.getBacklogQuotaMap(namespace)));
      note("topics", all.getAutoTopicCreation(namespace));
      note("rates", Arrays.asList(all.getPublishRate(namespace), all.getDispatchRate(namespace), all.getSubscriptionDispatchRate(namespace)));
      note("unacked", Arrays.asList(all.getMaxUnackedMessagesPerConsumer(namespace), all.getMaxUnackedMessagesPerSubscription(namespace)));
      note("expiry", all.getSubscriptionExpirationTime(namespace));
      note("schemas", List.of(all.getSchemaValidationEnforced(namespace), all.getIsAllowAutoUpdateSchema(namespace)));
      var whole = all.getPolicies(namespace);
      note("document", Arrays.asList(whole.message_ttl_in_seconds, new TreeMap<>(whole.backlog_quota_map), whole.autoTopicCreationOverride,
          whole.publishMaxMessageRate, whole.topicDispatchRate, whole.subscriptionDispatchRate, whole.max_unacked_messages_per_consumer,
          whole.max_unacked_messages_per_subscription, whole.subscription_expiration_time_minutes, whole.schema_validation_enforced));
    };
    show.run();
    all.setNamespaceMessageTTL(namespace, 60);
    all.setBacklogQuota(namespace, bySize(producer_exception));
    all.setBacklogQuota(namespace, BacklogQuota.builder().limitTime(90).retentionPolicy(consumer_backlog_eviction).build(), message_age);
    all.setAutoTopicCreation(namespace, AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
    all.setPublishRate(namespace, new PublishRate(100, 5000));
    all.setDispatchRate(namespace, RATE);
    all.setSubscriptionDispatchRate(namespace, RATE);
    all.setMaxUnackedMessagesPerConsumer(namespace, 7);
    all.setMaxUnackedMessagesPerSubscription(namespace, 8);
    all.setSubscriptionExpirationTime(namespace, 9);
    all.setSchemaValidationEnforced(namespace, true);
    show.run();

    all.createNamespace(namespace + "-copy", all.getPolicies(namespace));
    note("copied", Arrays.asList(all.getNamespaceMessageTTL(namespace + "-copy"), all.getDispatchRate(namespace + "-copy")));
    perform("negative ttl", () -> all.setNamespaceMessageTTL(namespace, -1));
    attempt("missing namespace", () -> all.getNamespaceMessageTTL(namespace + "-missing"));

    all.removeNamespaceMessageTTL(namespace);
    all.removeBacklogQuota(namespace, message_age);
    all.removeAutoTopicCreation(namespace);
    all.removePublishRate(namespace);
    all.removeDispatchRate(namespace);
    all.removeSubscriptionDispatchRate(namespace);
    all.removeMaxUnackedMessagesPerConsumer(namespace);
    all.removeMaxUnackedMessagesPerSubscription(namespace);
    all.removeSubscriptionExpirationTime(namespace);
    show.run();
  }

  public void topicValues() throws Exception {
    var own = admin.topicPolicies();
    attempt("missing topic", () -> own.getMessageTTL(topic));
    admin.topics().createPartitionedTopic(topic, 2);
    admin.namespaces().setNamespaceMessageTTL(namespace, 60);
    cycle("ttl", 5, () -> own.setMessageTTL(topic, 5), () -> own.removeMessageTTL(topic),
        () -> own.getMessageTTL(topic), () -> own.getMessageTTL(topic, true));
    cycle("quota", Map.of(destination_storage, bySize(producer_exception)).toString(),
        () -> own.setBacklogQuota(topic, bySize(producer_exception)), () -> own.removeBacklogQuota(topic),
        () -> own.getBacklogQuotaMap(topic).toString(), () -> new TreeMap<>(own.getBacklogQuotaMap(topic, true)).toString());
    cycle("deduplication", true, () -> own.setDeduplicationStatus(topic, true), () -> own.removeDeduplicationStatus(topic),
        () -> own.getDeduplicationStatus(topic), () -> own.getDeduplicationStatus(topic, true));
    cycle("publish rate", new PublishRate(1, 2), () -> own.setPublishRate(topic, new PublishRate(1, 2)), () -> own.removePublishRate(topic),
        () -> own.getPublishRate(topic), () -> own.getPublishRate(topic));
    cycle("dispatch rate", RATE, () -> own.setDispatchRate(topic, RATE), () -> own.removeDispatchRate(topic),
        () -> own.getDispatchRate(topic), () -> own.getDispatchRate(topic, true));
    cycle("subscription's rate", RATE, () -> own.setSubscriptionDispatchRate(topic, "workers", RATE), () -> own.removeSubscriptionDispatchRate(topic, "workers"),
        () -> own.getSubscriptionDispatchRate(topic, "workers"), () -> own.getSubscriptionDispatchRate(topic, "workers", true));
    cycle("unacked", 5, () -> own.setMaxUnackedMessagesOnConsumer(topic, 5), () -> own.removeMaxUnackedMessagesOnConsumer(topic),
        () -> own.getMaxUnackedMessagesOnConsumer(topic), () -> own.getMaxUnackedMessagesOnConsumer(topic, true));
    cycle("producers", 5, () -> own.setMaxProducers(topic, 5), () -> own.removeMaxProducers(topic),
        () -> own.getMaxProducers(topic), () -> own.getMaxProducers(topic, true));
  }

  public void grants() throws Exception {
    String role = namespace.replace('/', '-');
    admin.topics().createNonPartitionedTopic(topic);
    Action show = () -> {
      for (var grants : List.of(admin.namespaces().getPermissions(namespace), admin.topics().getPermissions(topic)))
        note("grants", grants.values().stream().map(TreeSet::new).toList());
    };
    show.run();
    admin.namespaces().grantPermissionOnNamespace(namespace, role, Set.of(AuthAction.consume));
    admin.topics().grantPermission(topic, role, Set.of(AuthAction.produce));
    show.run();
    note("topics", admin.namespaces().getPolicies(namespace).auth_policies.getTopicAuthentication().keySet());
    admin.namespaces().revokePermissionsOnNamespace(namespace, role);
    show.run();
    admin.topics().revokePermissions(topic, role);
    show.run();
  }

  public void ttlExpiresTheBacklogAndLeavesReadersAlone() throws Exception {
    admin.namespaces().setRetention(namespace, new RetentionPolicies(60, -1));
    consumer(Shared).subscribe().close();
    send(producer().create(), 0, 3);
    Thread.sleep(1500);
    admin.namespaces().setNamespaceMessageTTL(namespace, 1);
    // Pulsar looks once a minute at best.
    for (int waited = 0; backlog() > 0 && waited < 750; waited++) Thread.sleep(100);
    note("backlog", backlog());
    note("consumed", drain(consumer(Shared).subscribe(), 0));
    var reader = client.newReader(Schema.STRING).topic(topic).startMessageId(MessageId.earliest).create();
    note("read", reader.readNext(PATIENCE_SECONDS, SECONDS).getValue());
  }

  public void quotaHoldsProducers() throws Exception {
    admin.namespaces().setBacklogQuota(namespace, bySize(producer_request_hold));
    var consumer = consumer(Shared).subscribe();
    var held = sendUntilStopped(producer().sendTimeout(0, SECONDS).create());
    note("answered", held.isDone());
    ackAll(consumer);
    perform("resumed", () -> held.get(PATIENCE_SECONDS, SECONDS));
  }

  public void quotaFailsProducers() throws Exception {
    admin.namespaces().setBacklogQuota(namespace, bySize(producer_exception));
    var consumer = consumer(Shared).subscribe();
    var producer = producer().create();
    perform("send", () -> sendUntilStopped(producer).get());
    ackAll(consumer);
    perform("resumed", () -> producer.send("again"));
  }

  public void quotaEvicts() throws Exception {
    admin.namespaces().setBacklogQuota(namespace, bySize(consumer_backlog_eviction));
    consumer(Shared).subscribe().close();
    var producer = producer().create();
    for (int sent = 0; sent < 20; sent++) producer.send(LARGE);
    eventually("evicted", true, () -> backlog() <= 3);
  }

  public void noTopicOnFirstUse() throws Exception {
    admin.namespaces().setAutoTopicCreation(namespace, AutoTopicCreationOverride.builder().allowAutoTopicCreation(false).build());
    perform("producer", () -> producer().create());
    perform("consumer", () -> consumer(Shared).subscribe());
    admin.topics().createPartitionedTopic(topic, 2);
    perform("once made", () -> producer().create());
  }

  public void partitionsOnFirstUse() throws Exception {
    admin.namespaces().setAutoTopicCreation(namespace,
        AutoTopicCreationOverride.builder().allowAutoTopicCreation(true).topicType("partitioned").defaultNumPartitions(3).build());
    producer().create().send("first");
    note("partitions", admin.topics().getPartitionedTopicMetadata(topic).partitions);
  }

  public void noSubscriptionOnFirstUse() throws Exception {
    admin.namespaces().setAutoSubscriptionCreation(namespace, AutoSubscriptionCreationOverride.builder().allowAutoSubscriptionCreation(false).build());
    admin.topics().createNonPartitionedTopic(topic);
    perform("consumer", () -> consumer(Shared).subscribe());
    perform("reader", () -> client.newReader().topic(topic).startMessageId(MessageId.earliest).create());
    admin.topics().createSubscription(topic, "workers", MessageId.earliest);
    perform("once made", () -> client.newConsumer().topic(topic).subscriptionName("workers").subscribe());
  }

  public void schemasAreEnforced() throws Exception {
    admin.namespaces().setSchemaValidationEnforced(namespace, true);
    perform("bytes before any schema", () -> client.newProducer().topic(topic).create().close());
    producer().create();
    perform("bytes", () -> client.newProducer().topic(topic).create());
    admin.namespaces().setIsAllowAutoUpdateSchema(namespace, false);
    perform("known schema", () -> producer().create());
    perform("new schema", () -> producer().topic(topic("other")).create());
  }

  public void countsOfClients() throws Exception {
    admin.namespaces().setMaxProducersPerTopic(namespace, 1);
    admin.namespaces().setMaxConsumersPerSubscription(namespace, 1);
    admin.namespaces().setMaxSubscriptionsPerTopic(namespace, 1);
    producer().create();
    consumer(Shared).subscribe();
    perform("producer", () -> producer().create());
    perform("consumer", () -> consumer(Shared).subscribe());
    perform("subscription", () -> consumer(Shared).subscriptionName("other").subscribe());
  }

  public void unackedLimit() throws Exception {
    admin.namespaces().setMaxUnackedMessagesPerConsumer(namespace, 4);
    var consumer = consumer(Shared).receiverQueueSize(1).subscribe();
    send(producer().create(), 0, 10);
    var held = receive(consumer, 4);
    note("more", drain(consumer, 0));
    for (var message : held) consumer.acknowledge(message);
    note("after acks", drain(consumer, 4));
  }

  public void dispatchRate() throws Exception {
    admin.namespaces().setSubscriptionDispatchRate(namespace, RATE);
    send(producer().create(), 0, 10);
    note("one period", drain(consumer(Shared).subscribe(), 3));
  }

  public void deduplicationOfOneTopic() throws Exception {
    var consumer = consumer(Shared).subscribe();
    admin.topicPolicies().setDeduplicationStatus(topic, true);
    eventually("status", "Enabled", () -> admin.topics().getStats(topic).getDeduplicationStatus());
    var producer = producer().producerName("till").create();
    for (int sequence : List.of(1, 2, 2, 1, 3)) producer.newMessage().sequenceId(sequence).value("" + sequence).send();
    note("received", drain(consumer, 3));
  }
}
