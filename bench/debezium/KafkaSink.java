import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * An idempotent producer for the topic in the URL's path. Like Kafka Connect, it does not wait
 * between batches; the benchmark checks that everything arrived.
 */
final class KafkaSink implements Sink {
  private final KafkaProducer<String, String> producer;
  private final String topic;

  KafkaSink(URI url) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers",
            url.getAuthority(),
            "enable.idempotence",
            true,
            "acks",
            "all",
            "linger.ms",
            0,
            "batch.size",
            512 * 1024);
    producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    topic = url.getPath().substring(1);
  }

  @Override
  public void send(List<SourceRecord> events) {
    for (var event : events) {
      var record = new ProducerRecord<>(topic, (String) event.key(), (String) event.value());
      var id = event.headers().lastWithName("id").value().toString();
      record.headers().add("id", id.getBytes(StandardCharsets.UTF_8));
      producer.send(
          record,
          (metadata, error) -> {
            if (error != null) {
              Relay.die(error);
            }
          });
    }
  }
}
