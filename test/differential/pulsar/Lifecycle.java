import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

/** The admin calls that act on a whole topic. */
class Lifecycle extends Scenario {
  public void terminate() throws Exception {
    var consumer = consumer(Exclusive).subscribe();
    var producer = producer().create();
    var ids = send(producer, 0, 3);
    note("last id", admin.topics().terminateTopic(topic).equals(ids.get(2)));
    note("again", admin.topics().terminateTopic(topic).equals(ids.get(2)));
    attempt("send", () -> producer.send("late"));
    attempt("new producer", () -> producer().create());
    var messages = receive(consumer, 3);
    note("read", values(messages));
    note("at the end before acks", consumer.hasReachedEndOfTopic());
    for (var message : messages) consumer.acknowledge(message);
    eventually("at the end", true, consumer::hasReachedEndOfTopic);
    note("state", admin.topics().getInternalStats(topic).state);
    consumer.close();
    admin.topics().unload(topic);
    attempt("producer after an unload", () -> producer().create());
    eventually("a later consumer is at the end", true, consumer(Exclusive).subscribe()::hasReachedEndOfTopic);
  }

  public void terminateUnderAReader() throws Exception {
    consumer(Exclusive).subscribe().close();
    send(producer().create(), 0, 2);
    var reader = client.newReader(Schema.STRING).topic(topic).startMessageId(MessageId.earliest).create();
    admin.topics().terminateTopic(topic);
    note("read", List.of(reader.readNext().getValue(), reader.readNext().getValue()));
    eventually("at the end", true, reader::hasReachedEndOfTopic);
  }

  public void terminatePartitions() throws Exception {
    admin.topics().createPartitionedTopic(topic, 2);
    var consumer = consumer(Shared).subscribe();
    note("partitions", new TreeSet<>(admin.topics().terminatePartitionedTopic(topic).keySet()));
    attempt("producer", () -> producer().topic(topic + "-partition-1").create());
    eventually("at the end", true, consumer::hasReachedEndOfTopic);
  }

  public void truncate() throws Exception {
    consumer(Shared).subscribe().close();
    var producer = producer().create();
    send(producer, 0, 5);
    perform("truncate", () -> admin.topics().truncate(topic));
    note("backlog", backlog());
    send(producer, 5, 6);
    note("later", drain(consumer(Shared).subscribe(), 1));
    perform("no topic", () -> admin.topics().truncate(topic("none")));
  }

  public void unload() throws Exception {
    var consumer = consumer(Shared).subscribe();
    var producer = producer().create();
    send(producer, 0, 2);
    consumer.acknowledge(receive(consumer, 2).get(0));
    perform("topic", () -> admin.topics().unload(topic));
    send(producer, 2, 3);
    note("again", values(receive(consumer, 2)));
    perform("namespace", () -> admin.namespaces().unload(namespace));
    note("again", values(receive(consumer, 2)));
    perform("no topic", () -> admin.topics().unload(topic("none")));
  }

  public void offloadWithoutAnArchive() throws Exception {
    consumer(Shared).subscribe().close();
    send(producer().create(), 0, 2);
    note("status", admin.topics().offloadStatus(topic).getStatus());
  }

  public void version() throws Exception {
    note("is a version", admin.brokers().getVersion().matches("\\d+\\.\\d+\\.\\d+.*"));
  }
}
