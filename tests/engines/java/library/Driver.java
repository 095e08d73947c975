import com.tdunning.math.stats.MergingDigest;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** Iceberg's own REST handlers, and the t-digest library. */
public class Driver {
  static final JdbcCatalog CATALOG = new JdbcCatalog();

  public static void main(String[] unused) throws Exception {
    Commands.serve(Driver::run);
  }

  static List<String> run(String command, List<String> arguments) throws Exception {
    List<String> rest = arguments.subList(1, arguments.size());
    switch (command) {
      case "rest-catalog" -> {
        CATALOG.setConf(new Configuration());
        CATALOG.initialize("backend", Map.of("uri", arguments.get(0), "warehouse", rest.get(0), "clients", "1"));
        var handler = new ServletContextHandler();
        handler.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(CATALOG))), "/*");
        var server = new Server(new InetSocketAddress("127.0.0.1", 0));
        server.setHandler(handler);
        server.start();
        return List.of("http://127.0.0.1:" + server.getURI().getPort());
      }
      case "digest" -> {
        var digest = new MergingDigest(Double.parseDouble(arguments.get(0)));
        rest.forEach(value -> digest.add(Double.parseDouble(value)));
        digest.compress();
        ByteBuffer bytes = ByteBuffer.allocate(digest.byteSize());
        digest.asBytes(bytes);
        return List.of(Base64.getEncoder().encodeToString(bytes.array()));
      }
      case "quantiles" -> {
        var digest = MergingDigest.fromBytes(ByteBuffer.wrap(Base64.getDecoder().decode(arguments.get(0))));
        return rest.stream().map(q -> digest.size() + "\t" + digest.quantile(Double.parseDouble(q))).toList();
      }
      default -> throw new IllegalArgumentException(command);
    }
  }
}
