import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.net.URI;
import java.util.Properties;

/** Debezium's embedded engine. Takes a file of its properties; RECEIVER's scheme picks the sink. */
public final class Relay {
  public static void main(String[] arguments) throws Exception {
    var properties = new Properties();
    properties.load(new FileReader(arguments[0]));
    properties.setProperty("database.port", System.getenv("PGPORT"));
    properties.setProperty("database.user", System.getenv("PGUSER"));
    properties.setProperty("database.password", System.getenv("PGPASSWORD"));
    properties.setProperty("database.dbname", System.getenv("PGDATABASE"));
    Sink sink = sink(URI.create(System.getenv("RECEIVER")));

    // Connect's own records, so that no converter has to run.
    var engine =
        DebeziumEngine.create(Connect.class)
            .using(properties)
            .using((success, message, error) -> die(new IllegalStateException(message, error)))
            .notifying(
                (events, committer) -> {
                  if (!events.isEmpty()) {
                    sink.send(events.stream().map(event -> event.value()).toList());
                    committer.markProcessed(events.get(events.size() - 1));
                  }
                  committer.markBatchFinished();
                })
            .build();
    System.out.println("ready");
    engine.run();
  }

  private static Sink sink(URI receiver) {
    return switch (receiver.getScheme()) {
      case "http" -> new HttpSink(receiver);
      case "kafka" -> new KafkaSink(receiver);
      default -> throw new IllegalArgumentException("no sink for " + receiver);
    };
  }

  static void die(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
