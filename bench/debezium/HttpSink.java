import io.vertx.core.Context;
import io.vertx.core.Vertx;
import io.vertx.core.VertxOptions;
import io.vertx.core.http.HttpClient;
import io.vertx.core.http.HttpClientOptions;
import io.vertx.core.http.HttpMethod;
import io.vertx.core.http.HttpResponseExpectation;
import io.vertx.core.http.PoolOptions;
import java.net.URI;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.connect.source.SourceRecord;

/** One POST for each event, from one event loop, on kept connections and in no order. */
final class HttpSink implements Sink {
  private static final int CONNECTIONS = 64;

  private final Vertx vertx = Vertx.vertx(new VertxOptions().setEventLoopPoolSize(1));
  private final Context loop = vertx.getOrCreateContext();
  private final HttpClient client;
  private final String path;

  HttpSink(URI url) {
    var options =
        new HttpClientOptions().setDefaultHost(url.getHost()).setDefaultPort(url.getPort());
    client = vertx.createHttpClient(options, new PoolOptions().setHttp1MaxSize(CONNECTIONS));
    path = url.getPath();
  }

  @Override
  public void send(List<SourceRecord> events) throws InterruptedException {
    var unanswered = new CountDownLatch(events.size());
    var rest = events.iterator();
    loop.runOnContext(
        ignored -> {
          for (int n = 0; n < CONNECTIONS; n++) {
            sendNext(rest, unanswered);
          }
        });
    unanswered.await();
  }

  private void sendNext(Iterator<SourceRecord> rest, CountDownLatch unanswered) {
    if (!rest.hasNext()) {
      return;
    }
    var event = rest.next();
    client
        .request(HttpMethod.POST, path)
        .compose(
            request ->
                request
                    .putHeader("content-type", "application/json")
                    .putHeader(
                        "idempotency-key", event.headers().lastWithName("id").value().toString())
                    .send((String) event.value())
                    .expecting(HttpResponseExpectation.SC_SUCCESS)
                    .compose(response -> response.end()))
        .onSuccess(
            ignored -> {
              unanswered.countDown();
              sendNext(rest, unanswered);
            })
        .onFailure(Relay::die);
  }
}
