import java.lang.reflect.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** Plays the named groups (`Cursors`) or scenarios (`Cursors.skip`) side by side, and prints each transcript whole. */
public class Play {
  public static void main(String[] chosen) throws Exception {
    // The clients' threads would keep the process alive after a failure.
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    var admin = PulsarAdmin.builder().serviceHttpUrl(System.getenv("HTTP_URL")).build();
    String serviceUrl = System.getenv("PULSAR_URL");
    if (serviceUrl == null) serviceUrl = admin.clusters().getCluster(Scenario.CLUSTER).getBrokerServiceUrl();
    // A tenant for each run lets one Pulsar serve many runs.
    String tenant = "run" + Long.toString(System.nanoTime(), 36);
    admin.tenants().createTenant(tenant, TenantInfo.builder().allowedClusters(Set.of(Scenario.CLUSTER)).build());
    var broker = new Scenario.Broker(admin, serviceUrl, tenant);

    ExecutorService pool = Executors.newFixedThreadPool(24);
    for (String choice : chosen) {
      String[] parts = choice.split("\\.");
      for (Method method : Class.forName(parts[0]).getDeclaredMethods()) {
        boolean isChosen = parts.length == 1 || parts[1].equals(method.getName());
        if (isChosen && Modifier.isPublic(method.getModifiers())) pool.execute(() -> play(broker, method));
      }
    }
    pool.shutdown();
    pool.awaitTermination(1, TimeUnit.HOURS);
    System.exit(0);
  }

  static void play(Scenario.Broker broker, Method method) {
    String name = method.getDeclaringClass().getName() + "." + method.getName();
    var transcript = new StringBuffer("\n## " + name + "\n");
    try (var scenario = (Scenario) method.getDeclaringClass().getDeclaredConstructor().newInstance()) {
      scenario.open(broker, name, transcript);
      method.invoke(scenario);
    } catch (Exception error) {
      Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
      var callers = Arrays.stream(cause.getStackTrace()).filter(frame -> !frame.getClassName().contains("."));
      transcript.append(("  FAILED " + cause + " at " + callers.toList()).replace('\n', ' ') + "\n");
    }
    System.out.print(transcript);
  }
}
