import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.pulsar.client.api.SubscriptionType.*;

import java.security.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;

class KeySharing extends Scene {
  /** Owns key-3 and key-4 while `second` is there too. */
  Consumer<String> first() throws Exception {
    return consumer(Key_Shared).consumerName("consumerName-0").subscribe();
  }

  /** Owns key-0, key-1 and key-2. */
  Consumer<String> second() throws Exception {
    return consumer(Key_Shared).consumerName("consumerName-1").subscribe();
  }

  static List<String> withKeys(List<String> numbers, int... keys) {
    return numbers.stream().filter(n -> Arrays.stream(keys).anyMatch(key -> keyOf(n).equals("key-" + key))).toList();
  }

  static void expectKeysInOrder(List<String> expected, List<String> actual) {
    for (int key = 0; key < 5; key++) expect(withKeys(expected, key), withKeys(actual, key));
  }

  public void mixedBatchesAreSplitByKeyInEveryCompression() throws Exception {
    var first = first();
    var second = second();
    int from = 0;
    for (var compression : CompressionType.values()) {
      send(batching().compressionType(compression).create(), from, from + 200);
      expectKeysInOrder(withKeys(numbers(from, from + 200), 3, 4), take(first, 80));
      expectKeysInOrder(withKeys(numbers(from, from + 200), 0, 1, 2), take(second, 120));
      from += 200;
    }
    first.close();
    second.close();
    expectBacklog(List.of());
  }

  public void anAckOfASplitBatchSettlesOnlyThatConsumersPart() throws Exception {
    var builder = consumer(Key_Shared).enableBatchIndexAcknowledgment(false);
    var first = builder.clone().consumerName("consumerName-0").subscribe();
    var second = builder.clone().consumerName("consumerName-1").subscribe();
    send(batching().create(), 0, 10);
    take(first, 4);
    receive(second, 6);
    first.close();
    second.close();
    expectBacklog(withKeys(numbers(0, 10), 0, 1, 2));
  }

  public void aNackInASplitBatchComesBackToItsOwner() throws Exception {
    var first = first();
    var second = second();
    send(batching().create(), 0, 5);
    first.negativeAcknowledge(next(first));
    expect(List.of("4"), take(first, 1));
    expect(numbers(0, 3), take(second, 3));
    expect(List.of("3"), take(first, 1));
    first.close();
    second.close();
    expectBacklog(List.of());
  }

  public void aJoinerWaitsUntilItsKeysAreAcked() throws Exception {
    var first = first();
    var producer = producer().create();
    send(producer, 0, 1);
    var held = next(first);
    var second = second();
    send(producer, 5, 7);
    expect(List.of("6"), take(second, 1));
    first.acknowledge(held);
    expect(List.of("5"), take(second, 1));
  }

  public void aLeaversPartOfABatchGoesToWhoRemains() throws Exception {
    var first = first();
    var second = second();
    send(batching().create(), 0, 10);
    var own = receive(first, 4);
    second.close();
    expectKeysInOrder(withKeys(numbers(0, 10), 0, 1, 2), take(first, 6));
    for (var message : own) first.acknowledge(message);
    first.close();
    expectBacklog(List.of());
  }

  public void anOrderingKeyOverridesTheKey() throws Exception {
    var first = first();
    var second = second();
    for (var producer : List.of(producer().create(), batching().create())) {
      for (String number : numbers(0, 5)) {
        producer.newMessage().key("same").orderingKey(keyOf(number).getBytes(UTF_8)).value(number).sendAsync();
      }
      producer.flush();
      expectInAnyOrder(numbers(3, 5), take(first, 2));
      expectInAnyOrder(numbers(0, 3), take(second, 3));
    }
  }

  public void aBinaryKeyIsHashedAsItsBytes() throws Exception {
    var first = first();
    var second = second();
    var producer = producer().create();
    for (String number : numbers(0, 5)) {
      producer.newMessage().keyBytes(keyOf(number).getBytes(UTF_8)).value(number).send();
    }
    expect(numbers(3, 5), take(first, 2));
    expect(numbers(0, 3), take(second, 3));
  }

  Consumer<String> sticky(int from, int to) throws Exception {
    var policy = KeySharedPolicy.stickyHashRange().ranges(Range.of(from, to));
    return consumer(Key_Shared).keySharedPolicy(policy).subscribe();
  }

  /** The slots of key-0 to key-4 are 63679, 5536, 21772, 24226 and 63910. */
  public void stickyRangesDecideTheOwnersAndUncoveredKeysWait() throws Exception {
    var low = sticky(0, 21772);
    expectRefusal(ConsumerAssignException.class, () -> sticky(21772, 30000));
    send(batching().create(), 0, 10);
    expectKeysInOrder(withKeys(numbers(0, 10), 1, 2), take(low, 4));
    expectKeysInOrder(withKeys(numbers(0, 10), 0, 3, 4), take(sticky(21773, 65535), 6));
  }

  public void anEncryptedBatchGoesWhole() throws Exception {
    var builder = consumer(Key_Shared).cryptoKeyReader(new Keys());
    var arrivals = new LinkedBlockingQueue<String>();
    for (String name : List.of("consumerName-0", "consumerName-1")) {
      builder.clone().consumerName(name)
          .messageListener((consumer, message) -> arrivals.add(name))
          .subscribe();
    }
    send(batching().addEncryptionKey("app").cryptoKeyReader(new Keys()).create(), 0, 10);
    String owner = next(arrivals);
    for (int count = 1; count < 10; count++) expect(owner, next(arrivals));
  }

  static class Keys implements CryptoKeyReader {
    static final KeyPair PAIR = generate();

    static KeyPair generate() {
      try {
        return KeyPairGenerator.getInstance("RSA").generateKeyPair();
      } catch (NoSuchAlgorithmException error) {
        throw new IllegalStateException(error);
      }
    }

    public EncryptionKeyInfo getPublicKey(String name, Map<String, String> metadata) {
      return pem("PUBLIC KEY", PAIR.getPublic().getEncoded());
    }

    /** The client reads PKCS #1, which is what follows the 26-byte header of PKCS #8. */
    public EncryptionKeyInfo getPrivateKey(String name, Map<String, String> metadata) {
      byte[] pkcs8 = PAIR.getPrivate().getEncoded();
      return pem("RSA PRIVATE KEY", Arrays.copyOfRange(pkcs8, 26, pkcs8.length));
    }

    static EncryptionKeyInfo pem(String label, byte[] key) {
      String encoded = Base64.getMimeEncoder().encodeToString(key);
      String text = "-----BEGIN %s-----\n%s\n-----END %s-----\n".formatted(label, encoded, label);
      return new EncryptionKeyInfo(text.getBytes(UTF_8), Map.of());
    }
  }
}
