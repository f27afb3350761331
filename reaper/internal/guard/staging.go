package guard

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"carbonfs/reaper/internal/clone"
	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// What is on its way back is first made whole in its home, and then renamed into
// place. A recall that is cut off finds it there, and goes on.
const (
	stagingDir      = "staging"
	tableStagingDir = stagingDir + "-table"
)

// No rename crosses the border of an encryption zone. So if there is one on the way,
// files are staged in zoneStagingDir of the folder that they go to, and the home
// has that place in a file with elsewhereSuffix. The guard does not cover a _temporary.
const (
	zoneStagingDir  = journal.Dir + "/_temporary"
	elsewhereSuffix = "-at"
)

func (g *Guard) newJob() *clone.Job {
	return &clone.Job{Store: g.st, Progress: g.cfg.Progress, MakesZones: true}
}

// stage locks a home against another recall, and runs work with a private folder from which
// files can be renamed into target. The guard's own lock stays free, since copying can take hours.
func (g *Guard) stage(ctx context.Context, req Request, t *snapshot.Guarded, name, target string, work func(dir string, like fs.FileInfo) error) error {
	like, err := g.st.Stat(t.Home)
	if err != nil {
		return err
	}
	lock, err := g.cfg.Lock(ctx, req.Wait, path.Join(t.Home, lockFile), like)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // Its file may have been erased by now.
	dir := path.Join(t.Home, name)
	together, err := t.Guard.SharesZone(target)
	if err == nil && !together {
		dir, err = g.stageElsewhere(ctx, t.Home, name, target, like)
	}
	if err == nil {
		err = store.MkdirAll(g.st, path.Dir(dir), dir, like)
	}
	if err != nil {
		return err
	}
	return work(dir, like)
}

func (g *Guard) stageElsewhere(ctx context.Context, home, name, target string, private fs.FileInfo) (string, error) {
	dir := path.Join(target, zoneStagingDir, path.Base(home)+"-"+name)
	like, err := g.st.Stat(target)
	if err != nil {
		return "", err
	}
	if before, err := g.elsewhere(home, name); err != nil {
		return "", err
	} else if before != dir {
		if err := g.unstage(ctx, home, name); err != nil {
			return "", err
		}
		if err := g.st.Create(path.Join(home, name+elsewhereSuffix), []byte(dir), private); err != nil {
			return "", err
		}
	}
	return dir, store.MkdirAll(g.st, target, path.Dir(dir), like)
}

// elsewhere returns the staging folder that a home has outside the guard, or "".
func (g *Guard) elsewhere(home, name string) (string, error) {
	data, _, err := g.st.ReadFile(path.Join(home, name+elsewhereSuffix), journal.MaxPolicyBytes)
	if err != nil && !store.IsMissing(err) {
		return "", err
	}
	// A file that was cut short is from before its folder was made.
	if dir := string(data); dir == path.Clean(dir) && strings.HasSuffix(path.Dir(dir), "/"+zoneStagingDir) && strings.HasSuffix(dir, "-"+name) {
		return dir, nil
	}
	return "", nil
}

// unstage deletes what recalls that were cut off have left, wherever that is.
func (g *Guard) unstage(ctx context.Context, home string, names ...string) error {
	for _, name := range names {
		dir, err := g.elsewhere(home, name)
		if err == nil && dir != "" {
			err = g.removeTree(ctx, dir) // Its parent stays, since another recall or a clone may be about to use that.
		}
		if err == nil {
			err = g.removeTree(ctx, path.Join(home, name))
		}
		if err == nil {
			err = g.remove(path.Join(home, name+elsewhereSuffix))
		}
		if err != nil {
			return fmt.Errorf("the files of an unfinished recall cannot be deleted: %w", err)
		}
	}
	return nil
}
