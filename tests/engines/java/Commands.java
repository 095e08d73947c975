import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;

/** Answers tab-separated commands from standard input until it closes. See tests/engines/jvm.py. */
public final class Commands {
  public interface Handler {
    List<String> run(String command, List<String> arguments) throws Exception;
  }

  public static void serve(Handler handler) throws Exception {
    PrintStream replies = System.out;
    System.setOut(System.err);
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; replies.flush()) {
      List<String> words = List.of(line.split("\t", -1));
      try {
        handler.run(words.get(0), words.subList(1, words.size())).forEach(row -> replies.println("row\t" + row));
        replies.println("ok");
      } catch (Throwable error) {
        error.printStackTrace();
        while (error.getCause() != null) error = error.getCause();
        replies.println("error\t" + error.toString().replace('\n', ' '));
      }
    }
    Runtime.getRuntime().halt(0);
  }
}
