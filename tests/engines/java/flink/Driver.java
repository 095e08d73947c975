import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.FlinkCatalog;
import org.apache.iceberg.flink.actions.Actions;

/** A Flink cluster that runs SQL, and checkpoints only when told to. */
public class Driver {
  static MiniCluster cluster;
  static Configuration client;
  static TableEnvironment session;

  public static void main(String[] unused) throws Exception {
    Commands.serve(Driver::run);
  }

  static List<String> run(String command, List<String> arguments) throws Exception {
    switch (command) {
      case "start" -> start(options(arguments));
      case "session" -> {
        Configuration settings = new Configuration(client);
        settings.addAll(options(arguments));
        session = TableEnvironment.create(settings);
      }
      case "query" -> {
        List<String> rows = new ArrayList<>();
        TableResult result = session.executeSql(arguments.get(0));
        result.collect().forEachRemaining(row -> {
          List<String> fields = new ArrayList<>();
          for (int i = 0; i < row.getArity(); i++) fields.add(String.valueOf(row.getField(i)));
          rows.add(String.join("\t", fields));
        });
        return rows;
      }
      case "submit" -> {
        JobID job = session.executeSql(arguments.get(0)).getJobClient().orElseThrow().getJobID();
        await(job, () -> running(job));
        return List.of(job.toHexString());
      }
      case "feed" -> {
        arguments.subList(1, arguments.size()).forEach(Feed::add);
        await(job(arguments), Feed::drained);
      }
      case "checkpoint" -> {
        return List.of(cluster.triggerCheckpoint(job(arguments)).get());
      }
      case "end" -> {
        Feed.ended = true;
        cluster.requestJobResult(job(arguments)).get().toJobExecutionResult(Driver.class.getClassLoader());
      }
      case "cancel" -> {
        if (!cluster.getJobStatus(job(arguments)).get().isTerminalState()) cluster.cancelJob(job(arguments)).get();
        cluster.requestJobResult(job(arguments)).get();
      }
      case "rewind" -> Feed.OFFSETS.clear();
      case "clear" -> Feed.clear();
      case "compact-iceberg" -> {
        var catalog = (FlinkCatalog) session.getCatalog(arguments.get(0)).orElseThrow();
        var table = catalog.catalog().loadTable(TableIdentifier.parse(arguments.get(1)));
        Actions.forTable(table).rewriteDataFiles().maxParallelism(1).execute();
      }
      default -> throw new IllegalArgumentException(command);
    }
    return List.of();
  }

  static void start(Configuration settings) throws Exception {
    cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
        .setConfiguration(settings).setNumTaskManagers(1).setNumSlotsPerTaskManager(4 * Feed.PARTITIONS).build());
    cluster.start();
    client = new Configuration(settings);
    client.setString("execution.target", "remote");
    client.setString("execution.attached", "true");
    client.setString("rest.port", String.valueOf(cluster.getRestAddress().get().getPort()));
    OurCluster.makeDefault();
  }

  /** Without this, each of Paimon's procedures would start a cluster of its own. */
  static class OurCluster extends StreamExecutionEnvironment {
    static void makeDefault() {
      initializeContextEnvironment(given -> {
        Configuration settings = new Configuration(given);
        settings.addAll(client);
        return new StreamExecutionEnvironment(settings);
      });
    }
  }

  static boolean running(JobID job) throws Exception {
    int tasks = 0;
    for (var task : cluster.getExecutionGraph(job).get().getAllExecutionVertices()) {
      if (task.getExecutionState() != ExecutionState.RUNNING) return false;
      tasks++;
    }
    return tasks > 0;
  }

  static void await(JobID job, Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      if (cluster.getJobStatus(job).get().isTerminalState()) {
        cluster.requestJobResult(job).get().toJobExecutionResult(Driver.class.getClassLoader());
        throw new IllegalStateException("The job has ended.");
      }
      Thread.sleep(50);
    }
  }

  static JobID job(List<String> arguments) {
    return JobID.fromHexString(arguments.get(0));
  }

  static Configuration options(List<String> pairs) {
    Map<String, String> options = new HashMap<>();
    pairs.forEach(pair -> options.put(pair.split("=", 2)[0], pair.split("=", 2)[1]));
    return Configuration.fromMap(options);
  }
}
