import static java.util.concurrent.TimeUnit.*;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException;
import org.apache.pulsar.client.api.transaction.TransactionCoordinatorClientException.TransactionNotFoundException;

public class Transacting extends Scene {
  @Override
  void open(String name) throws Exception {
    super.open(name);
    client.shutdown();
    client = newClient().enableTransaction(true).build();
  }

  public void aLoopWithAbortsAndUnloadsIsExactlyOnceOnShared() throws Exception {
    transformAll(Shared);
  }

  public void aLoopWithAbortsAndUnloadsIsExactlyOnceOnKeyShared() throws Exception {
    transformAll(Key_Shared);
  }

  public void aLoopWithAbortsAndUnloadsIsExactlyOnceOnFailover() throws Exception {
    transformAll(Failover);
  }

  public void batchesToPartitionsArriveOnlyIfCommitted() throws Exception {
    admin("PUT", topic.replace(":/", "") + "/partitions", "3");
    var consumer = consumer(Shared).subscribe();
    var producer = client.newProducer(Schema.STRING).topic(topic).create();
    var kept = client.newTransaction().build().get();
    var dropped = client.newTransaction().build().get();
    for (String number : numbers(0, 30)) {
      var transaction = Integer.parseInt(number) < 15 ? dropped : kept;
      producer.newMessage(transaction).key(keyOf(number)).value(number).sendAsync();
    }
    dropped.abort().get();
    kept.commit().get();
    expectInAnyOrder(numbers(15, 30), take(consumer, 15));
  }

  public void aTimeoutGivesAckedMessagesBack() throws Exception {
    var consumer = consumer(Shared).subscribe();
    send(producer().create(), 0, 1);
    var message = next(consumer);
    var transaction = client.newTransaction().withTransactionTimeout(3, SECONDS).build().get();
    consumer.acknowledgeAsync(message.getMessageId(), transaction).get();
    expect(numbers(0, 1), take(consumer, 1));
    expectRefusal(TransactionCoordinatorClientException.class, () -> transaction.commit().get());
  }

  public void theAdminClientSeesAndAbortsATransaction() throws Exception {
    var consumer = consumer(Shared).subscribe();
    var producer = producer().create();
    send(producer, 0, 1);
    var transaction = client.newTransaction().build().get();
    consumer.acknowledgeAsync(next(consumer).getMessageId(), transaction).get();
    producer.newMessage(transaction).value("1").send();
    try (var admin = PulsarAdmin.builder().serviceHttpUrl(System.getenv("HTTP_URL")).build()) {
      var transactions = admin.transactions();
      var metadata = transactions.getTransactionMetadata(transaction.getTxnID());
      expect(Set.of(topic), metadata.producedPartitions.keySet());
      expect(Set.of("workers"), metadata.ackedPartitions.get(topic).keySet());
      check(transactions.getSlowTransactions(0, SECONDS).containsKey(metadata.txnId), "it is not listed");
      check(transactions.getCoordinatorStatsById(0).ongoingTxnSize > 0, "it is not counted");
      expect(1, transactions.listTransactionCoordinators().size());
      expect(1L, transactions.getTransactionBufferStats(topic).ongoingTxnSize);
      expect(1L, transactions.getPendingAckStats(topic, "workers").ongoingTxnSize);
      transactions.abortTransaction(transaction.getTxnID());
    }
    expect(numbers(0, 1), take(consumer, 1));
    expectRefusal(TransactionNotFoundException.class, () -> transaction.commit().get());
  }

  public void theCoordinatorIsFoundOverHttp() throws Exception {
    try (var other = newClient().serviceUrl(System.getenv("HTTP_URL")).enableTransaction(true).build()) {
      producer().create().close();
      var transaction = other.newTransaction().build().get();
      other.newProducer(Schema.STRING).topic(topic).create().newMessage(transaction).value("0").send();
      transaction.commit().get();
    }
    expectBacklog(numbers(0, 1));
  }

  public void aChunkedMessageIsSentAndAckedInTransactions() throws Exception {
    String large = "x".repeat(5000);
    try (var producer = producer().enableChunking(true).chunkMaxMessageSize(1000).create();
        var consumer = consumer(Shared).subscribe()) {
      var sending = client.newTransaction().build().get();
      producer.newMessage(sending).value(large).send();
      sending.commit().get();
      var message = next(consumer);
      expect(large, message.getValue());
      var acking = client.newTransaction().build().get();
      consumer.acknowledgeAsync(message.getMessageId(), acking).get();
      acking.commit().get();
    }
    expectBacklog(List.of());
  }

  /** Passes batches on from another topic, up to three messages in each transaction. */
  void transformAll(SubscriptionType type) throws Exception {
    String source = topic + "-source";
    var consumer = subscriber(type).topic(source).subscribe();
    var input = batching().topic(source).create();
    for (int from = 0; from < 40; from += 8) send(input, from, from + 8);
    var output = producer().create();
    for (int round = 1, committed = 0; committed < 40; round++) {
      var transaction = client.newTransaction().build().get();
      var messages = new ArrayList<>(List.of(next(consumer)));
      for (Message<String> more; messages.size() < 3 && (more = consumer.receive(10, MILLISECONDS)) != null; )
        messages.add(more);
      if (round % 7 == 0) admin("PUT", source.replace(":/", "") + "/unload", "");
      boolean mayCommit = round % 4 != 0;
      for (var message : messages) {
        output.newMessage(transaction).value(message.getValue()).send();
        mayCommit &= consumer.acknowledgeAsync(message.getMessageId(), transaction).handle((none, error) -> error == null).get();
      }
      (mayCommit ? transaction.commit() : transaction.abort()).get();
      if (mayCommit) committed += messages.size();
    }
    try (var results = consumer(Exclusive).subscribe()) {
      output.send("end");
      var values = values(receive(results, 41));
      expect("end", values.get(40));
      expectInAnyOrder(numbers(0, 40), values.subList(0, 40));
    }
  }
}
