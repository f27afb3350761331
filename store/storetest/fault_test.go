package storetest_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"carbonfs/store"
	"carbonfs/store/storetest"
)

// faultStore starts with the durable files a/old and b/other, and runs steps such as "Move a/old b/new" on them.
func faultStore(t *testing.T) (f *storetest.Faulty, run func(step string) error, content func() string) {
	root := storetest.MemoryDir(t)
	st, err := store.Open(root, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	like, err := st.Stat(root)
	if err != nil {
		t.Fatal(err)
	}
	f = storetest.NewFaulty(st, storetest.NewClock(storetest.CorpusTime))
	run = func(step string) error {
		words := strings.Fields(step)
		name, last := filepath.Join(root, words[1]), words[len(words)-1]
		return map[string]func() error{
			"Create":    func() error { return f.Create(name, []byte(last), like) },
			"Append":    func() error { return f.Append(name, []byte(last)) },
			"Mkdir":     func() error { return f.Mkdir(name, like) },
			"Move":      func() error { return f.Move(name, filepath.Join(root, last)) },
			"Replace":   func() error { return f.Replace(name, filepath.Join(root, last)) },
			"Remove":    func() error { return f.Remove(name) },
			"RemoveDir": func() error { return f.RemoveDir(name) },
			"Sync":      func() error { return f.Sync(name) },
		}[words[0]]()
	}
	if err := errors.Join(run("Mkdir a"), run("Mkdir b"), run("Create a/old 1"), run("Create b/other 2")); err != nil {
		t.Fatal(err)
	}
	f.SyncAll()
	return f, run, func() string {
		var files []string
		err := fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			data, err := os.ReadFile(filepath.Join(root, name))
			files = append(files, name+"="+string(data))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		return strings.Join(files, " ")
	}
}

func TestPowerLossDropsJustWhatIsNotSynced(t *testing.T) {
	const untouched = "a/old=1 b/other=2"
	for steps, want := range map[string]string{
		"Create a/new 3":                                 untouched,
		"Create a/new 3, Sync b":                         untouched,
		"Create a/new 3, Sync a":                         "a/new=3 " + untouched,
		"Append a/old 3":                                 "a/old=13 b/other=2",
		"Remove a/old, RemoveDir a":                      untouched,
		"Remove a/old, RemoveDir a, Sync .":              "b/other=2",
		"Replace a/old b/other":                          untouched,
		"Create a/new 3, Replace a/new b/other, Sync b":  "a/old=1 b/other=3",
		"Mkdir b/c, Move a/old b/c/old, Sync b/c":        "b/other=2",
		"Remove a/old, Move a c":                         untouched,
		"Remove a/old, Move a c, Sync .":                 "b/other=2 c/old=1",
		"Move a c, Create c/new 3, Remove c/old, Sync c": "a/new=3 b/other=2",
	} {
		f, run, content := faultStore(t)
		for step := range strings.SplitSeq(steps, ", ") {
			if err := run(step); err != nil {
				t.Fatalf("%s: %v", steps, err)
			}
		}
		if err := f.PowerLoss(nil); err != nil || content() != want {
			t.Errorf("%s: left %q (%v), want %q", steps, content(), err, want)
		}
	}
}

func TestFaultsHaveTheirEffects(t *testing.T) {
	for want, fault := range map[string]storetest.Fault{
		"a/old=1abef b/other=2gh":   {},
		"a/old=1abcef b/other=2gh":  {Effect: storetest.Half},
		"a/old=1abcdef b/other=2gh": {Effect: storetest.Whole},
		"a/old=1ab b/other=2gh":     {ForGood: true},
		"a/old=1ab b/other=2":       {Crash: true},
	} {
		f, run, content := faultStore(t)
		f.FailNth(2, nil, fault)
		first, second := run("Append a/old ab"), run("Append a/old cd")
		_, _ = run("Append a/old ef"), run("Append b/other gh") // The content shows what became of these.
		if first != nil || !errors.Is(second, syscall.EIO) || content() != want {
			t.Errorf("%+v: got %v, %v and %q, want %q", fault, first, second, content(), want)
		}
	}
}
