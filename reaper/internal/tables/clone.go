package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"carbonfs/reaper/internal/clone"
	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// A clone is made whole in a private folder beside its target, which no engine reads and no guard covers, and is then
// renamed into place. A run that is killed leaves that folder, and the next for the same target goes on from there.

// ActionClone is the step that makes a clone.
const ActionClone = "clone"

// Cloning is one clone to be made.
type Cloning struct {
	*snapshot.Clone
	// From is the original's folder, and Target the clone's.
	From, Target string
	// Keep, if not nil, is called when the clone is whole in staged, and before it appears.
	Keep func(staged string) error
}

func (c *Cloning) home() string {
	return path.Join(path.Dir(c.Target), journal.Dir, "_temporary", "clone-"+path.Base(c.Target))
}

func (c *Cloning) staged() string { return path.Join(c.home(), "table") }

// CheckCloneTarget refuses a place for a clone that is taken, reserved or outside the store.
func (t *Trash) CheckCloneTarget(target string) error {
	if err := t.checkNewPlace(target); err != nil {
		return err
	}
	if _, err := t.st.Stat(target); !store.IsMissing(err) {
		return cmp.Or(err, commit.Refuse(snapshot.ErrUnsafe, "the name %s is taken; choose another", t.w.Name(target)))
	}
	if _, err := t.st.Stat(path.Dir(path.Dir(target))); err != nil {
		return fmt.Errorf("%w; make that folder first", err)
	}
	return t.w.SQL().CheckNew(target)
}

// Clone makes a new table, whole or not at all.
func (t *Trash) Clone(ctx context.Context, req commit.Request, c *Cloning) (step commit.Step, err error) {
	into, sql := path.Dir(c.Target), t.w.SQL()
	step = commit.Step{Table: t.w.Name(c.Target), Action: ActionClone, RowsAfter: c.Rows, SQL: []string{sql.Register(c.Target)}}
	for _, file := range c.Files {
		step.Files, step.Bytes = append(step.Files, file.Name), step.Bytes+file.Size
	}
	_, err = t.st.Stat(into)
	isNew := store.IsMissing(err)
	if isNew {
		step.SQL = slices.Insert(step.SQL, 0, sql.CreateDatabase(into))
	}
	if err := t.checkRoom(c, step.Bytes); err != nil || req.DryRun {
		step.Commands = t.copyCommands(c)
		return step, err
	}
	if isNew {
		err = t.st.(store.Cloner).CloneFolder(path.Dir(c.From), into)
	}
	if err == nil {
		err = t.inHome(ctx, req, c)
	}
	if err != nil && isNew {
		for dir := path.Dir(c.home()); dir != path.Dir(into); dir = path.Dir(dir) {
			_ = t.st.RemoveDir(dir) // Someone may have put a table there meanwhile.
		}
	}
	if guard.IsFull(err) {
		err = fmt.Errorf("%w; make room, or raise the quota", err)
	}
	if err != nil {
		return step, fmt.Errorf("%s was not made: %w", step.Table, err)
	}
	step.Detail = clone.OwnerAdvice(t.st, clone.Owner(t.st, c.From), c.Target, c.Target)
	return step, t.commits.Sync(into, path.Dir(into))
}

// checkRoom counts one replica, and what an earlier try has copied.
func (t *Trash) checkRoom(c *Cloning, bytes int64) error {
	if _, links := t.st.(store.Linker); links {
		return nil
	}
	_, free, err := t.st.Space()
	copied, _ := t.w.Below(c.staged()) // Mostly there is none.
	if bytes -= copied.Bytes; err == nil && bytes > 0 && uint64(bytes) > free {
		return commit.Refuse(snapshot.ErrUnsafe, "%s needs %s, and the store has %s free; make room, or clone the whole version with --shallow, which copies no data", t.w.Name(c.Target), snapshot.FormatBytes(bytes), snapshot.FormatBytes(int64(free)))
	}
	return err
}

// copyCommands has the cluster copy the whole original. The clone then keeps what it needs of that.
func (t *Trash) copyCommands(c *Cloning) []string {
	if !slices.ContainsFunc(c.Files, func(f snapshot.NewFile) bool {
		return f.From == path.Join(c.From, f.Name) && path.Ext(f.Name) == ".carbondata"
	}) {
		return nil
	}
	source := clone.Source{List: t.st.List, Locate: func(name string, _ bool) (string, error) { return name, nil }}
	command := clone.Command(t.st, source, c.From, c.staged())
	if sheltered, _ := t.isSheltered(c); command == "" || sheltered {
		return nil
	}
	home := store.Quoted(t.st.URL(c.home()))
	return []string{"hdfs dfs -mkdir -p " + home + " && hdfs dfs -chmod 700 " + home, command}
}

// inHome fills and publishes a clone under the lock of its private folder, and then removes that.
// The folders above it stay, since another command may be about to use them.
func (t *Trash) inHome(ctx context.Context, req commit.Request, c *Cloning) (err error) {
	into := path.Dir(c.Target)
	like, err := t.st.Stat(into)
	if err != nil {
		return err
	}
	private := privateLike(like)
	if err := cmp.Or(store.MkdirAll(t.st, into, path.Dir(c.home()), like), store.MkdirAll(t.st, into, c.home(), private)); err != nil {
		return err
	}
	lock, err := t.commits.LockFile(ctx, req.Wait, path.Join(c.home(), "lock"), private)
	if err != nil {
		return err
	}
	if err = t.fill(ctx, c); err == nil && c.Keep != nil {
		err = c.Keep(c.staged())
	}
	if err == nil {
		err = t.st.Move(c.staged(), c.Target)
	}
	if _, links := t.st.(store.Linker); err != nil && ctx.Err() != nil && !links {
		t.commits.Unlock(lock)
		return fmt.Errorf("it was interrupted; run it again to go on, or remove %s", t.st.URL(c.home()))
	}
	left := t.commits.RemoveTree(c.staged())
	t.commits.Unlock(lock)
	if left = errors.Join(left, t.commits.Remove(path.Join(c.home(), "lock")), t.commits.RemoveIfEmpty(c.home())); left != nil {
		t.log.Warn("remove this folder, which a clone has left", "folder", t.st.URL(c.home()), "error", left)
	}
	return err
}

func (t *Trash) fill(ctx context.Context, c *Cloning) error {
	// originals has, for each folder of the clone, the one whose access it gets.
	originals, wanted := map[string]string{carbon.SegmentsDir: "", carbon.MetadataDir: ""}, map[string]bool{}
	for _, file := range c.Files {
		if wanted[file.Name] = true; file.From != "" && path.Ext(file.Name) == ".carbondata" {
			originals[path.Dir(file.Name)] = path.Dir(file.From)
		}
		for dir := path.Dir(file.Name); dir != "."; dir = path.Dir(dir) {
			originals[dir] = cmp.Or(originals[dir], "")
		}
	}
	delete(originals, ".")
	left, err := t.w.Below(c.staged())
	job := &clone.Job{Store: t.st, Progress: t.commits.Copied, MakesZones: true, IsFirst: len(left.Paths) == 0}
	for _, name := range slices.DeleteFunc(left.Paths, func(name string) bool { return wanted[name] }) {
		err = cmp.Or(err, t.commits.Remove(path.Join(c.staged(), name)))
	}
	for _, dir := range left.Dirs {
		if _, stays := originals[dir]; !stays && dir != "." {
			err = cmp.Or(err, t.commits.RemoveIfEmpty(path.Join(c.staged(), dir)))
		}
	}
	if err == nil {
		err = t.makeTop(job, c)
	}
	for _, dir := range slices.Sorted(maps.Keys(originals)) {
		if err != nil {
			return err
		}
		if err = job.Folder(cmp.Or(originals[dir], path.Join(c.From, dir)), path.Join(c.staged(), dir)); store.IsMissing(err) && originals[dir] == "" {
			err = job.Folder(c.From, path.Join(c.staged(), dir))
		}
	}
	if err == nil {
		err = t.commits.WriteFiles(ctx, job, c.staged(), c.Files)
	}
	if err == nil {
		err = cmp.Or(job.Sync(), ctx.Err())
	}
	return err
}

// makeTop gives the clone's folder the access of the original's, or admits only its owner if that is sheltered.
func (t *Trash) makeTop(job *clone.Job, c *Cloning) error {
	sheltered, err := t.isSheltered(c)
	if err != nil {
		return err
	}
	if !sheltered {
		return job.Folder(c.From, c.staged())
	}
	original, err := t.st.Stat(c.From)
	if err != nil {
		return err
	}
	if err := t.st.Mkdir(c.staged(), privateLike(original)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return job.Zone(c.From, c.staged())
}

// privateLike describes a folder that admits only the owner of another.
func privateLike(info fs.FileInfo) fs.FileInfo {
	return journal.Access{Mode: 0o700, UID: store.Sys(info).Uid, GID: store.Sys(info).Gid}.Info()
}

// isSheltered reports whether the folders above the original keep out someone whom those above the clone may not.
func (t *Trash) isSheltered(c *Cloning) (sheltered bool, _ error) {
	for dir := path.Dir(c.From); ; dir = path.Dir(dir) {
		if _, isShared := store.Within(dir, c.Target); isShared {
			return sheltered, nil
		}
		above, err := t.st.Stat(dir)
		if err != nil {
			return false, err
		}
		sheltered = sheltered || above.Mode()&0o011 != 0o011
	}
}
