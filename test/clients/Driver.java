import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Map;
import java.util.Scanner;
import java.util.UUID;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** JDBC's side of test_drivers.py. */
class Driver {
  static final JsonMapper JSON = new JsonMapper();

  static void bind(PreparedStatement statement, int n, JsonNode value) throws SQLException {
    if (value.isNull() || value.isString()) {
      statement.setString(n, value.isNull() ? null : value.asString());
    } else if (value.isNumber()) {
      statement.setLong(n, value.asLong());
    } else if (value.isBoolean()) {
      statement.setBoolean(n, value.asBoolean());
    } else if (value.isArray()) {
      statement.setObject(n, JSON.treeToValue(value, String[].class));
    } else if (value.has("uuid")) {
      statement.setObject(n, UUID.fromString(value.get("uuid").asString()));
    } else if (value.has("seconds")) {
      statement.setString(n, Duration.ofSeconds(value.get("seconds").asLong()).toString());
    } else {
      statement.setString(n, value.get("json").asString());
    }
  }

  static Map<String, String> answer(Connection conn, JsonNode line) {
    try (PreparedStatement statement = conn.prepareStatement(line.get(0).asString())) {
      for (int n = 1; n < line.size(); n++) {
        bind(statement, n, line.get(n));
      }
      ResultSet rows = statement.execute() ? statement.getResultSet() : null;
      return rows != null && rows.next() ? Map.of("value", rows.getString(1)) : Map.of();
    } catch (SQLException e) {
      return Map.of("error", e.getMessage());
    }
  }

  public static void main(String[] args) throws SQLException {
    try (Connection conn = DriverManager.getConnection(System.getenv("DATABASE_URL"))) {
      for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
        System.out.println(JSON.writeValueAsString(answer(conn, JSON.readTree(input.nextLine()))));
      }
    }
  }
}
