package example.tasks;

import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;

@Entity
public class Task {
  @Id
  @GeneratedValue(strategy = GenerationType.IDENTITY)
  private Long id;

  private String title;
  private int hours;

  protected Task() {}

  Task(String title, int hours) {
    this.title = title;
    this.hours = hours;
  }

  public Long getId() {
    return id;
  }

  public String getTitle() {
    return title;
  }

  public int getHours() {
    return hours;
  }
}
