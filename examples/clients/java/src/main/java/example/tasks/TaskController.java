package example.tasks;

import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

@RestController
class TaskController {
  record NewTask(String title, int hours) {}

  private final TaskService service;

  TaskController(TaskService service) {
    this.service = service;
  }

  @PostMapping("/tasks")
  String create(@RequestBody NewTask task) {
    return service.await(service.create(task.title(), task.hours()));
  }
}
