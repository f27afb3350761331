package storetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// An Engine is one JVM running Spark with CarbonData, started by
// scripts/engine. It has its own metastore, answers one request at a time, and
// ends with the process that started it at the latest.
type Engine struct {
	mu       sync.Mutex
	process  *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
	log      *os.File
}

// An Answer is the result of one statement.
type Answer struct {
	// Rows holds each cell as text, and NULL as "NULL".
	Rows [][]string
	// Elapsed is the time from parsing to the last row, measured inside the JVM.
	Elapsed time.Duration `json:"nanos"`
}

// engineTimeout ends an engine that hangs, for instance on a mount.
const engineTimeout = 5 * time.Minute

var errNoEngine = errors.New("the engine is not installed: run scripts/engine install")

var sharedEngine = sync.OnceValues(func() (*Engine, error) { return StartEngine() })

// SharedEngine returns the engine that all tests of this process share. They
// must keep apart by the names of their databases.
func SharedEngine(t testing.TB) *Engine {
	t.Helper()
	return needEngine(t, sharedEngine)
}

// SharedEngineOnHDFS is SharedEngine for a second engine, whose default file system is SharedCluster.
func SharedEngineOnHDFS(t testing.TB) *Engine {
	t.Helper()
	SharedCluster(t)
	return needEngine(t, sharedEngineOnHDFS)
}

var sharedEngineOnHDFS = sync.OnceValues(func() (*Engine, error) {
	cluster, err := sharedCluster()
	if err != nil {
		return nil, err
	}
	return cluster.StartEngine()
})

func needEngine(t testing.TB, start func() (*Engine, error)) *Engine {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the engine")
	}
	engine, err := start()
	if errors.Is(err, errNoEngine) {
		Unavailable(t, "%v", err)
	}
	must(t, err)
	return engine
}

// StartEngine starts an engine and returns when it is ready. Each setting is a
// spark.* or carbon.* KEY=VALUE. The working directory must lie in the module.
func StartEngine(settings ...string) (*Engine, error) {
	return startEngine([]string{"HADOOP_CONF_DIR="}, settings)
}

// StartEngine starts an engine whose default file system is the cluster.
func (c *Cluster) StartEngine(settings ...string) (*Engine, error) {
	return startEngine(c.Env(), append([]string{"spark.hadoop.fs.defaultFS=" + c.Address}, settings...))
}

func startEngine(env, settings []string) (*Engine, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return nil, fmt.Errorf("finding scripts/engine: %w", err)
	}
	script := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "scripts", "engine")
	if err := exec.Command(script, "available").Run(); err != nil {
		return nil, fmt.Errorf("%w (%w)", errNoEngine, err)
	}

	e := &Engine{process: exec.Command(script, append([]string{"run"}, settings...)...)}
	// Nameless, so that it goes away with us.
	if e.log, err = os.CreateTemp("", "carbonfs-engine-log-"); err != nil {
		return nil, err
	}
	if err := os.Remove(e.log.Name()); err != nil {
		return nil, err
	}
	e.process.Env, e.process.Stderr = append(os.Environ(), env...), e.log
	e.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if e.requests, err = e.process.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := e.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	e.answers = json.NewDecoder(answers)
	if err := e.process.Start(); err != nil {
		return nil, err
	}
	if _, err := e.receive(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Query runs one SQL statement, or another of the requests that scripts/engine lists.
func (e *Engine) Query(sql string) (Answer, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, err := fmt.Fprintln(e.requests, strings.NewReplacer("\n", " ", "\r", " ").Replace(sql)); err != nil {
		return Answer{}, e.ended(err)
	}
	return e.receive()
}

// SDKCount returns the number of rows that the CarbonData SDK reads from a
// folder. The SDK walks the folder and knows nothing of tablestatus.
func (e *Engine) SDKCount(dir string) (int, error) {
	answer, err := e.Query("@count " + dir)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(answer.Rows[0][0])
}

// Close stops the engine and waits for it.
func (e *Engine) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return errors.Join(e.requests.Close(), e.process.Wait(), e.log.Close())
}

func (e *Engine) receive() (Answer, error) {
	watchdog := time.AfterFunc(engineTimeout, func() {
		// An error means that it has ended already.
		_ = syscall.Kill(-e.process.Process.Pid, syscall.SIGKILL)
	})
	defer watchdog.Stop()
	var reply struct {
		Answer
		Error string
	}
	if err := e.answers.Decode(&reply); err != nil {
		return Answer{}, e.ended(err)
	}
	if reply.Error != "" {
		return Answer{}, errors.New(reply.Error)
	}
	return reply.Answer, nil
}

func (e *Engine) ended(cause error) error {
	const most = 4 << 10
	var tail []byte
	if info, err := e.log.Stat(); err == nil {
		// Whatever could be read is better than nothing.
		tail, _ = io.ReadAll(io.NewSectionReader(e.log, max(0, info.Size()-most), most))
	}
	return fmt.Errorf("the engine ended, or was silent for %v: %w; its log ends:\n%s", engineTimeout, cause, tail)
}
