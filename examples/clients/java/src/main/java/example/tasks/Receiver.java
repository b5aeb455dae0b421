package example.tasks;

import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.Map;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.dao.DataAccessException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Takes what the database sends. Each method commits before Spring writes its answer. */
@RestController
class Receiver {
  record Event(String id, String type, Payload data) {}

  record Payload(long id, String title, int hours) {}

  record Admission(boolean run, String reply) {}

  record Outcome(boolean ok, String data) {}

  private final JdbcClient db;
  private final JsonMapper json;
  private final String secret;

  Receiver(JdbcClient db, JsonMapper json, @Value("${tasks.secret}") String secret) {
    this.db = db;
    this.json = json;
    this.secret = secret;
  }

  /** Notes an event once, however often it comes. */
  @PostMapping("/events")
  @Transactional
  public void consume(@RequestBody byte[] body, @RequestHeader Map<String, String> headers) {
    Event event = json.readValue(verified(body, headers), Event.class);
    db.sql("INSERT INTO activity SELECT ?, ? WHERE inbox.once(?, 'activity')")
        .params(event.data().id(), event.data().title(), event.id())
        .update();
  }

  /** Answers a saga's command. The barrier holds back one that is repeated or late. */
  @PostMapping("/commands")
  @Transactional
  public ResponseEntity<JsonNode> participate(
      @RequestBody byte[] body, @RequestHeader Map<String, String> headers) {
    String command = verified(body, headers);
    Admission admission =
        db.sql("SELECT * FROM saga.admit(?)").param(command).query(Admission.class).single();
    String stored = admission.reply();
    if (admission.run()) {
      Outcome outcome = carryOut(json.readValue(command, Event.class));
      stored =
          db.sql("SELECT saga.record(?, ?, ?)")
              .params(command, outcome.ok(), outcome.data())
              .query(String.class)
              .single();
    }
    JsonNode reply = json.readTree(stored);
    return ResponseEntity.status(reply.get("ok").asBoolean() ? 200 : 422).body(reply.get("data"));
  }

  private Outcome carryOut(Event command) {
    Payload task = command.data();
    if (command.type().equals("calendar.release")) {
      db.sql("DELETE FROM booking WHERE task_id = ?").param(task.id()).update();
    } else if (task.hours() > 8) {
      return new Outcome(false, "{\"error\": \"longer than a day\"}");
    } else {
      db.sql("INSERT INTO booking VALUES (?, ?)").params(task.id(), task.hours()).update();
    }
    return new Outcome(true, "{}");
  }

  private String verified(byte[] body, Map<String, String> headers) {
    try {
      db.sql("SELECT inbox.verify(?, ?, ?)")
          .params(body, json.writeValueAsString(headers), secret)
          .query(Boolean.class)
          .single();
    } catch (DataAccessException e) {
      if (e.getCause() instanceof SQLException cause && "28000".equals(cause.getSQLState())) {
        throw new ResponseStatusException(HttpStatus.UNAUTHORIZED, "bad signature", e);
      }
      throw e;
    }
    return new String(body, StandardCharsets.UTF_8);
  }
}
