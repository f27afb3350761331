import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;
import org.apache.carbondata.core.datastore.filesystem.CarbonFile;
import org.apache.carbondata.core.datastore.impl.FileFactory;
import org.apache.carbondata.core.statusmanager.StageInput;
import org.apache.carbondata.core.util.CarbonProperties;
import org.apache.carbondata.core.util.path.CarbonTablePath;
import org.apache.carbondata.sdk.file.CarbonReader;
import org.apache.carbondata.sdk.file.CarbonWriter;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Answers each line of stdin with one line of JSON on stdout: {"rows": [[text, ...], ...]} or
 * {"error": text}, with the "nanos" that it took. One empty answer comes first, once Spark is up.
 */
public final class Driver {
  public static void main(String[] settings) {
    PrintStream answers = System.out;
    // The engine prints to stdout too.
    System.setOut(System.err);
    int status = 0;
    try {
      shortenLoadStall();
      Pause.instrument();
      serve(start(settings), answers);
    } catch (Throwable failure) {
      failure.printStackTrace();
      status = 1;
    }
    // The engine leaves threads that would keep the JVM alive.
    System.exit(status);
  }

  /**
   * A load into a partitioned table can miss the end of its input, and then notices only when a
   * five-minute poll times out. A busy machine hits that race within dozens of loads. This makes
   * the poll 100 ms.
   */
  private static void shortenLoadStall() throws Exception {
    CtClass input = ClassPool.getDefault()
        .get("org.apache.carbondata.processing.loading.iterator.CarbonOutputIteratorWrapper");
    input.getDeclaredMethod("hasNext").instrument(new ExprEditor() {
      @Override
      public void edit(MethodCall call) throws CannotCompileException {
        if (call.getMethodName().equals("poll") && call.getSignature().contains("TimeUnit")) {
          call.replace("$_ = $proceed(100L, java.util.concurrent.TimeUnit.MILLISECONDS);");
        }
      }
    });
    input.toClass();
  }

  private static SparkSession start(String[] settings) {
    SparkSession.Builder spark = SparkSession.builder()
        .master("local[2]")
        .appName("carbonfs")
        .enableHiveSupport()
        .config("spark.sql.extensions", "org.apache.spark.sql.CarbonExtensions")
        .config("spark.driver.host", "localhost")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", new File("warehouse").getAbsolutePath())
        .config("spark.hadoop.javax.jdo.option.ConnectionURL", "jdbc:derby:memory:metastore;create=true")
        .config("spark.hadoop.hive.exec.scratchdir", new File("hive").getAbsolutePath())
        .config("spark.hadoop.hive.exec.dynamic.partition.mode", "nonstrict");
    CarbonProperties carbon = CarbonProperties.getInstance();
    carbon.addProperty("carbon.clean.file.force.allowed", "true");
    for (String setting : settings) {
      String[] pair = setting.split("=", 2);
      if (pair.length != 2) {
        throw new IllegalArgumentException("not KEY=VALUE: " + setting);
      }
      if (pair[0].startsWith("spark.")) {
        spark.config(pair[0], pair[1]);
      } else {
        carbon.addProperty(pair[0], pair[1]);
      }
    }
    SparkSession session = spark.getOrCreate();
    // Creates the metastore, which would otherwise count against the first request.
    session.sql("SHOW DATABASES").collectAsList();
    return session;
  }

  private static void serve(SparkSession spark, PrintStream answers) throws Exception {
    ObjectMapper json = new ObjectMapper();
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    answers.println("{}");
    for (String request; (request = requests.readLine()) != null; ) {
      Map<String, Object> answer = new LinkedHashMap<>();
      long start = System.nanoTime();
      try {
        answer.put("rows", answer(spark, request));
      } catch (Exception | LinkageError | AssertionError failure) {
        failure.printStackTrace();
        answer.put("error", withCauses(failure));
      }
      answer.put("nanos", System.nanoTime() - start);
      answers.println(json.writeValueAsString(answer));
    }
  }

  /** scripts/engine lists the requests. */
  private static Object answer(SparkSession spark, String request) throws Exception {
    String[] words = request.split(" ", 3);
    switch (words[0]) {
      case "@count":
        return count(request.substring("@count ".length()));
      case "@set":
        CarbonProperties.getInstance().addProperty(words[1], words[2]);
        return null;
      case "@stage":
        stage(words[2], words[1]);
        return null;
      case "@pause":
        Pause.start(words[1], () -> query(spark, words[2]));
        return null;
      case "@resume":
        return Pause.finish(true);
      case "@fail":
        return Pause.finish(false);
      default:
        return query(spark, request);
    }
  }

  /** Leaves rows for INSERT STAGE in an unpartitioned table's folder, as the engine's Flink sink does. */
  private static void stage(String table, String rows) throws Exception {
    String name = Long.toString(System.nanoTime());
    String data = CarbonTablePath.getStageDataDir(table) + "/" + name;
    CarbonWriter writer = CarbonWriter.builder().outputPath(data)
        .withSchemaFile(CarbonTablePath.getSchemaFilePath(table)).withCsvInput().writtenBy("carbonfs").build();
    for (String row : rows.split(";")) {
      writer.write(row.split(","));
    }
    writer.close();
    Map<String, Long> sizes = new LinkedHashMap<>();
    for (CarbonFile file : FileFactory.getCarbonFile(data).listFiles()) {
      sizes.put(file.getName(), file.getSize());
    }
    String marker = CarbonTablePath.getStageDir(table) + "/" + name;
    FileFactory.mkdirs(CarbonTablePath.getStageDir(table));
    FileFactory.writeFile(new Gson().toJson(new StageInput(data, sizes)), marker);
    FileFactory.createNewFile(marker + CarbonTablePath.SUCCESS_FILE_SUFFIX);
  }

  private static List<List<String>> query(SparkSession spark, String sql) {
    List<List<String>> rows = new ArrayList<>();
    for (Row row : spark.sql(sql).collectAsList()) {
      List<String> cells = new ArrayList<>();
      for (int i = 0; i < row.length(); i++) {
        cells.add(row.isNullAt(i) ? "NULL" : row.get(i).toString());
      }
      rows.add(cells);
    }
    return rows;
  }

  /** Counts rows as a program without Spark would: the SDK walks the folder and ignores tablestatus. */
  private static List<List<String>> count(String folder) throws Exception {
    // The SDK caches indexes by table name, so each count takes a new one.
    CarbonReader<Object> reader = CarbonReader.builder(folder, "sdk" + System.nanoTime()).build();
    long rows = 0;
    try {
      for (; reader.hasNext(); rows++) {
        reader.readNextRow();
      }
    } finally {
      reader.close();
    }
    return Collections.singletonList(Collections.singletonList(Long.toString(rows)));
  }

  private static String withCauses(Throwable failure) {
    StringBuilder text = new StringBuilder(failure.toString());
    for (Throwable cause = failure.getCause(); cause != null; cause = cause.getCause()) {
      text.append("\ncaused by ").append(cause);
    }
    return text.toString();
  }
}
