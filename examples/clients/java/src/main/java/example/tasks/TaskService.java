package example.tasks;

import java.util.UUID;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import tools.jackson.databind.json.JsonMapper;

@Service
class TaskService {
  private final TaskRepository tasks;
  private final JdbcClient db;
  private final JsonMapper json;

  TaskService(TaskRepository tasks, JdbcClient db, JsonMapper json) {
    this.tasks = tasks;
    this.db = db;
    this.json = json;
  }

  /** Commits a task, its event and its saga together. JdbcClient joins JPA's transaction. */
  @Transactional
  public UUID create(String title, int hours) {
    Task task = tasks.save(new Task(title, hours));
    String data = json.writeValueAsString(task);
    db.sql("SELECT outbox.publish('task.created', ?, key => ?)")
        .params(data, task.getId().toString())
        .query(UUID.class)
        .single();
    return db.sql("SELECT saga.start('plan_task', ?)").param(data).query(UUID.class).single();
  }

  /** Returns how a saga ended, or where it stands after 30 seconds. */
  public String await(UUID saga) {
    return db.sql("SELECT saga.wait(?)").param(saga).query(String.class).single();
  }
}
