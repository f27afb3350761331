import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import javassist.ClassPool;
import javassist.CtClass;
import org.apache.carbondata.events.AlterTableCompactionPreStatusUpdateEvent;
import org.apache.carbondata.events.Event;
import org.apache.carbondata.events.OperationContext;
import org.apache.carbondata.events.OperationEventListener;
import org.apache.carbondata.events.OperationListenerBus;
import org.apache.carbondata.processing.loading.events.LoadEvents.LoadTablePreStatusUpdateEvent;

/** One statement that runs on a thread of its own, and waits the first time that it reaches a point. */
public final class Pause {
  /** The statement that has been started and not yet finished. */
  private static volatile Pause current;

  private final String point;
  private final CompletableFuture<Void> reached = new CompletableFuture<>();
  private final CompletableFuture<Boolean> mayGoOn = new CompletableFuture<>();
  private final CompletableFuture<Object> result = new CompletableFuture<>();

  private Pause(String point) {
    this.point = point;
  }

  /** Adds the point "deltas". It must run before the engine's classes are loaded. */
  static void instrument() throws Exception {
    CtClass delete = ClassPool.getDefault().get("org.apache.spark.sql.execution.command.mutation.DeleteExecution$");
    delete.getDeclaredMethod("deleteDeltaExecutionInternal").insertBefore("Pause.at(\"deltas\");");
    delete.toClass();
  }

  /** Adds the point "commit". It must run after the engine has added its own listeners, so that they go first. */
  private static void listen() {
    OperationEventListener listener = new OperationEventListener() {
      @Override
      protected void onEvent(Event event, OperationContext context) {
        at("commit");
      }
    };
    // The bus keeps one listener of each class.
    OperationListenerBus.getInstance()
        .addListener(LoadTablePreStatusUpdateEvent.class, listener)
        .addListener(AlterTableCompactionPreStatusUpdateEvent.class, listener);
  }

  /** Returns once the statement waits at the point, and fails if it ends before. */
  static void start(String point, Callable<Object> statement) throws Exception {
    if (current != null) {
      throw new IllegalStateException("another statement is paused");
    }
    listen();
    Pause pause = new Pause(point);
    current = pause;
    new Thread(() -> {
      try {
        pause.result.complete(statement.call());
      } catch (Throwable failure) {
        pause.result.completeExceptionally(failure);
      }
    }).start();
    try {
      CompletableFuture.anyOf(pause.reached, pause.result).get();
    } finally {
      if (!pause.reached.isDone()) {
        current = null;
      }
    }
    if (current == null) {
      throw new IllegalStateException("the statement ended without reaching " + point);
    }
  }

  /** Lets the paused statement go on, or makes it fail where it waits, and returns its result. */
  static Object finish(boolean goOn) throws InterruptedException, ExecutionException {
    Pause pause = current;
    if (pause == null) {
      throw new IllegalStateException("no statement is paused");
    }
    current = null;
    pause.mayGoOn.complete(goOn);
    return pause.result.get();
  }

  /** The engine calls this. No other statement runs until the paused one has reached its point. */
  public static void at(String point) {
    Pause pause = current;
    if (pause != null && pause.point.equals(point) && pause.reached.complete(null) && !pause.mayGoOn.join()) {
      throw new IllegalStateException("made to fail before its " + point);
    }
  }
}
