import java.lang.reflect.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;

/** Runs the public methods of the classes below, or those named, each with a client and a namespace of its own. */
public class Scenarios {
  static final List<Class<? extends Scene>> GROUPS = List.of(
      Subscriptions.class, KeySharing.class, Acknowledging.class, Producing.class,
      Topics.class, Reading.class, Schemas.class, BothProtocols.class, Transacting.class);

  public static void main(String[] args) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(12);
    for (var group : GROUPS) {
      for (Method scenario : group.getDeclaredMethods()) {
        boolean isChosen = args.length == 0 || List.of(args).contains(scenario.getName());
        if (isChosen && Modifier.isPublic(scenario.getModifiers())) pool.execute(() -> run(group, scenario));
      }
    }
    pool.shutdown();
    pool.awaitTermination(1, TimeUnit.HOURS);
    System.exit(0);
  }

  static void run(Class<? extends Scene> group, Method scenario) {
    String name = scenario.getName();
    try (Scene scene = group.getDeclaredConstructor().newInstance()) {
      scene.open(name);
      scenario.invoke(scene);
      System.out.println("PASS " + name);
    } catch (Exception error) {
      Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
      var callers = Arrays.stream(cause.getStackTrace()).filter(frame -> !frame.getClassName().contains("."));
      System.out.println(("FAIL " + name + " " + cause + " at " + callers.toList()).replace('\n', ' '));
    }
  }
}
