import java.io.File;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.Files;
import org.apache.iceberg.Metrics;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.jdbc.JdbcClientPool;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.requests.UpdateTableRequestParser;
import org.apache.iceberg.rest.responses.LoadTableResponseParser;
import org.apache.iceberg.types.Conversions;
import org.apache.iceberg.types.Types;

/** One release of Iceberg's library as the writer, the snapshot expiry and the REST handlers of lake.orders. */
public class Driver {
  static final TableIdentifier NAME = TableIdentifier.parse("lake.orders");
  static JdbcCatalog catalog;

  /** Hadoop's starts a process for each file that it writes. */
  static class LocalFiles implements FileIO {
    public InputFile newInputFile(String path) { return Files.localInput(path); }
    public OutputFile newOutputFile(String path) { return Files.localOutput(path); }
    public void deleteFile(String path) { new File(path).delete(); }
  }

  public static void main(String[] unused) throws Exception {
    Commands.serve(Driver::run);
  }

  static List<String> run(String command, List<String> arguments) throws Exception {
    if (command.equals("open")) {
      // A connection for each call, as 1.9 leaves results open, and SQLite then stays locked.
      catalog = new JdbcCatalog(options -> new LocalFiles(), options -> new JdbcClientPool(arguments.get(1), options) {
        @Override
        public <R> R run(Action<R, Connection, SQLException> action, boolean retry) throws SQLException {
          try (Connection connection = newClient()) {
            return action.run(connection);
          }
        }
      }, false);
      catalog.initialize(arguments.get(0), Map.of("uri", arguments.get(1), "warehouse", arguments.get(2)));
      return List.of();
    }
    Table table = catalog.loadTable(NAME);
    switch (command) {
      case "append" -> {
        // One commit for each epoch microsecond: an empty file, listed as one row with that time in field 2.
        for (String time : arguments) {
          var path = new File(table.location(), UUID.randomUUID() + ".parquet");
          path.createNewFile();
          var bounds = Map.of(2, Conversions.toByteBuffer(Types.LongType.get(), Long.valueOf(time)));
          var file = DataFiles.builder(table.spec())
              .withPath(path.toString())
              .withFileSizeInBytes(1)
              .withMetrics(new Metrics(1L, null, Map.of(2, 1L), Map.of(2, 0L), null, bounds, bounds));
          table.newAppend().appendFile(file.build()).commit();
        }
      }
      case "tag" -> {
        // Gives a tag an age, and first puts it on the head if it is new.
        var change = table.manageSnapshots();
        if (!table.refs().containsKey(arguments.get(0))) {
          change.createTag(arguments.get(0), table.currentSnapshot().snapshotId());
        }
        change.setMaxRefAgeMs(arguments.get(0), Long.parseLong(arguments.get(1))).commit();
      }
      case "untag" -> table.manageSnapshots().removeTag(arguments.get(0)).commit();
      case "expire" -> {
        Thread.sleep(2);
        int kept = Integer.parseInt(arguments.get(0));
        table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).retainLast(kept).commit();
      }
      case "files" -> {
        var paths = new ArrayList<String>();
        try (var tasks = table.newScan().planFiles()) {
          tasks.forEach(task -> paths.add(task.file().location()));
        }
        return paths;
      }
      case "rest" -> {
        // Takes the body of a commit, or none for a load.
        var request = UpdateTableRequestParser.fromJson(arguments.get(0).isEmpty()
            ? "{\"requirements\": [], \"updates\": []}" : arguments.get(0));
        return List.of(LoadTableResponseParser.toJson(CatalogHandlers.updateTable(catalog, NAME, request)));
      }
      default -> throw new IllegalArgumentException(command);
    }
    return List.of();
  }
}
