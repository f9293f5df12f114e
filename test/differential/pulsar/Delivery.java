import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.util.*;
import org.apache.pulsar.client.api.*;

class Delivery extends Scenario {
  public void unackedMessagesComeAgain() throws Exception {
    var first = consumer(Shared).subscribe();
    send(producer().create(), 0, 6);
    var messages = receive(first, 6);
    for (int index : List.of(0, 1, 4)) first.acknowledge(messages.get(index));
    first.close();
    note("backlog", backlog());
    note("again", drain(consumer(Shared).subscribe(), 3));
  }

  public void cumulativeAck() throws Exception {
    var first = consumer(Exclusive).subscribe();
    send(producer().create(), 0, 6);
    first.acknowledgeCumulative(receive(first, 4).get(3));
    first.close();
    note("again", drain(consumer(Exclusive).subscribe(), 2));
  }

  public void nacksAreCounted() throws Exception {
    var consumer = consumer(Shared).subscribe();
    send(producer().create(), 0, 1);
    for (int round = 0; round < 3; round++) {
      var message = next(consumer);
      note("redeliveries", message.getRedeliveryCount());
      consumer.negativeAcknowledge(message);
    }
  }
}
