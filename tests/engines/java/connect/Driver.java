import java.util.List;
import java.util.Map;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.connect.cli.ConnectStandalone;

/** A Kafka broker, a Connect worker and a producer, in one JVM. */
public class Driver {
  static Map<String, Object> client;
  static KafkaProducer<String, String> producer;

  public static void main(String[] unused) throws Exception {
    Commands.serve(Driver::run);
  }

  static List<String> run(String command, List<String> arguments) throws Exception {
    switch (command) {
      case "broker" -> {
        String file = arguments.get(0);
        StorageTool.execute(new String[] {"format", "--cluster-id=" + Uuid.randomUuid(), "-c", file}, System.err);
        new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file), false), Time.SYSTEM).startup();
        client = Map.of("bootstrap.servers", arguments.get(1));
        producer = new KafkaProducer<>(client, new StringSerializer(), new StringSerializer());
      }
      case "topic" -> {
        try (Admin admin = Admin.create(client)) {
          var topic = new NewTopic(arguments.get(0), Integer.parseInt(arguments.get(1)), (short) 1);
          admin.createTopics(List.of(topic)).all().get();
        }
      }
      case "worker" -> new Thread(() -> ConnectStandalone.main(arguments.toArray(String[]::new))).start();
      case "send" -> {
        // After the topic, each argument is "partition,epoch ms,value".
        for (String record : arguments.subList(1, arguments.size())) {
          String[] parts = record.split(",", 3);
          producer.send(new ProducerRecord<>(
              arguments.get(0), Integer.valueOf(parts[0]), Long.valueOf(parts[1]), null, parts[2])).get();
        }
      }
      default -> throw new IllegalArgumentException(command);
    }
    return List.of();
  }
}
