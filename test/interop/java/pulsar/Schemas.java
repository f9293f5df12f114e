import java.nio.ByteBuffer;
import java.util.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;
import org.apache.pulsar.client.api.schema.*;
import org.apache.pulsar.common.schema.*;

class Schemas extends Scene {
  static final String ID = "{'name':'id','type':'int'}";
  static final String NOTE = "{'name':'note','type':'string','default':'none'}";

  public static class Order {
    public int id;
    public String note;
  }

  static GenericSchema<GenericRecord> avro(String... fields) {
    String json = "{'type':'record','name':'Order','fields':[" + String.join(",", fields) + "]}";
    byte[] definition = json.replace('\'', '"').getBytes();
    var info = SchemaInfo.builder().name("").type(SchemaType.AVRO).schema(definition).properties(Map.of());
    return Schema.generic(info.build());
  }

  <T> Consumer<T> subscribe(Schema<T> schema) throws Exception {
    return client.newConsumer(schema).topic(topic).subscriptionName(UUID.randomUUID().toString())
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
        .subscribe();
  }

  static long versionOf(Message<?> message) {
    return ByteBuffer.wrap(message.getSchemaVersion()).getLong();
  }

  public void eachMessageIsReadWithTheVersionThatWroteIt() throws Exception {
    var first = avro(ID);
    var second = avro(ID, NOTE);
    client.newProducer(first).topic(topic).create().send(first.newRecordBuilder().set("id", 1).build());
    var gift = second.newRecordBuilder().set("id", 2).set("note", "gift").build();
    client.newProducer(second).topic(topic).create().send(gift);
    client.newProducer(first).topic(topic).create().send(first.newRecordBuilder().set("id", 3).build());

    var consumer = subscribe(Schema.AUTO_CONSUME());
    for (var expected : List.of(List.of(0L, 1, 1), List.of(1L, 2, 2), List.of(0L, 3, 1))) {
      var message = next(consumer);
      GenericRecord order = message.getValue();
      expect(expected, List.of(versionOf(message), order.getField("id"), order.getFields().size()));
    }
  }

  public void aProducerAddsAVersionAsItSends() throws Exception {
    var second = avro(ID, NOTE);
    var producer = client.newProducer(avro(ID)).topic(topic).create();
    producer.newMessage(second).value(second.newRecordBuilder().set("id", 1).set("note", "gift").build()).send();
    var message = next(subscribe(Schema.AUTO_CONSUME()));
    expect(List.of(1L, "gift"), List.of(versionOf(message), message.getValue().getField("note")));
  }

  public void anIncompatibleSchemaIsRefused() throws Exception {
    client.newProducer(avro(ID)).topic(topic).create();
    var changedType = avro("{'name':'id','type':'string'}");
    var noDefault = avro(ID, "{'name':'note','type':'string'}");
    for (Schema<?> schema : List.of(changedType, noDefault, Schema.STRING)) {
      expectRefusal(IncompatibleSchemaException.class, client.newProducer(schema).topic(topic)::create);
      expectRefusal(IncompatibleSchemaException.class, () -> subscribe(schema));
    }
  }

  public void jsonAndKeyValueSchemasCarryObjects() throws Exception {
    var order = new Order();
    order.id = 7;
    var json = Schema.JSON(Order.class);
    client.newProducer(json).topic(topic).create().send(order);
    expect(7, next(subscribe(json)).getValue().id);

    topic += "-pairs";
    var pairs = Schema.KeyValue(Schema.STRING, Schema.AVRO(Order.class), KeyValueEncodingType.SEPARATED);
    client.newProducer(pairs).topic(topic).create().send(new KeyValue<>("north", order));
    var pair = next(subscribe(pairs)).getValue();
    expect(List.of("north", 7), List.of(pair.getKey(), pair.getValue().id));
  }
}
