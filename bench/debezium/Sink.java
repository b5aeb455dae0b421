import java.util.List;
import org.apache.kafka.connect.source.SourceRecord;

/** Where the routed events go. Each has a topic, a key, its payload as text, and a header "id". */
interface Sink {
  /** Returns once it is ready for more. */
  void send(List<SourceRecord> events) throws InterruptedException;
}
