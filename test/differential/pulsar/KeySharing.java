import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

class KeySharing extends Scenario {
  /** The first consumer holds a message of each of 40 keys when the second joins. */
  void joinWhileKeysAreHeld(boolean allowsOutOfOrder) throws Exception {
    var policy = KeySharedPolicy.autoSplitHashRange().setAllowOutOfOrderDelivery(allowsOutOfOrder);
    var producer = producer().create();
    var first = consumer(Key_Shared).consumerName("a").keySharedPolicy(policy).subscribe();
    for (int key = 0; key < 40; key++) producer.newMessage().key("key-" + key).value("held").sendAsync();
    var held = receive(first, 40);
    var second = consumer(Key_Shared).consumerName("b").keySharedPolicy(policy).subscribe();
    for (int key = 0; key < 40; key++) producer.newMessage().key("key-" + key).value("later").sendAsync();
    producer.flush();
    int early = drain(second, allowsOutOfOrder ? 1 : 0).size();
    note("the newcomer gets keys that the other holds", early > 0);
    for (var message : held) first.acknowledge(message);
    note("later messages", early + drain(first, 1).size() + drain(second, allowsOutOfOrder ? 0 : 1).size());
    note("in stats", admin.topics().getStats(topic).getSubscriptions().get("workers").isAllowOutOfOrderDelivery());
  }

  public void aMovedKeyWaitsForItsAcks() throws Exception {
    joinWhileKeysAreHeld(false);
  }

  public void outOfOrderDeliveryDoesNotWait() throws Exception {
    joinWhileKeysAreHeld(true);
  }
}
