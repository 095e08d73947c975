import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.streaming.api.checkpoint.ListCheckpointed;
import org.apache.flink.streaming.api.functions.source.RichParallelSourceFunction;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.SourceFunctionProvider;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.factories.DynamicTableSourceFactory;

/**
 * The SQL connector 'feed': a replayable log of (id, ts, shard) rows that a test fills. As with a Kafka
 * topic, each subtask reads its own partition and checkpoints its offset.
 */
public class Feed implements DynamicTableSourceFactory {
  static final int PARTITIONS = 2;
  static final List<List<RowData>> LOG = List.of(new CopyOnWriteArrayList<>(), new CopyOnWriteArrayList<>());
  static final Map<Integer, Integer> OFFSETS = new ConcurrentHashMap<>();
  static volatile boolean ended;

  /** Takes "partition,id,epoch ms,shard". */
  static void add(String row) {
    String[] parts = row.split(",");
    TimestampData time = TimestampData.fromEpochMillis(Long.parseLong(parts[2]));
    LOG.get(Integer.parseInt(parts[0]))
        .add(GenericRowData.of(Long.parseLong(parts[1]), time, StringData.fromString(parts[3])));
  }

  static boolean drained() {
    return OFFSETS.equals(Map.of(0, LOG.get(0).size(), 1, LOG.get(1).size()));
  }

  static void clear() {
    LOG.forEach(List::clear);
    OFFSETS.clear();
    ended = false;
  }

  public String factoryIdentifier() { return "feed"; }
  public Set<ConfigOption<?>> requiredOptions() { return Set.of(); }
  public Set<ConfigOption<?>> optionalOptions() { return Set.of(); }
  public DynamicTableSource createDynamicTableSource(Context context) { return new Table(); }

  static class Table implements ScanTableSource {
    public ChangelogMode getChangelogMode() { return ChangelogMode.insertOnly(); }
    public DynamicTableSource copy() { return new Table(); }
    public String asSummaryString() { return "feed"; }

    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
      return SourceFunctionProvider.of(new Reader(), false);
    }
  }

  static class Reader extends RichParallelSourceFunction<RowData> implements ListCheckpointed<Integer> {
    private volatile boolean cancelled;
    private int offset;

    public void run(SourceContext<RowData> output) throws InterruptedException {
      int partition = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
      while (!cancelled && !ended) {
        synchronized (output.getCheckpointLock()) {
          while (offset < LOG.get(partition).size()) output.collect(LOG.get(partition).get(offset++));
          OFFSETS.put(partition, offset);
        }
        Thread.sleep(20);
      }
    }

    public void cancel() { cancelled = true; }
    public List<Integer> snapshotState(long checkpoint, long time) { return List.of(offset); }
    public void restoreState(List<Integer> state) { offset = state.get(0); }
  }
}
