package tables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"carbonfs/reaper/internal/commit"
	"carbonfs/reaper/internal/guard"
	"carbonfs/snapshot"
	"carbonfs/snapshot/carbon"
	"carbonfs/store"
)

// recalling is one call of Recall. Its tables share what sql has read of their databases.
type recalling struct {
	*Trash
	sql interface {
		NameAfter(d *snapshot.DeletedTable, target string) string
		CheckFree(dir, name string) error
		Refresh(d *snapshot.DeletedTable, origin, target string) []string
		CreateDatabase(folder string) string
		Recalled(dir string)
	}
}

// Recall moves tables out of the trash, each to the free path that target gives, with
// its indexes beside it. The guard looks once before and once after, however many they are.
func (t *Trash) Recall(ctx context.Context, req commit.Request, all []*snapshot.DeletedTable, target func(*snapshot.DeletedTable) string, expired bool) (steps []commit.Step, err error) {
	var vanished []string
	guards := map[*snapshot.Guard]bool{}
	for _, d := range all {
		if d.Vanished != nil {
			vanished, guards[d.Vanished.Tables[0].Guard] = append(vanished, d.Home), true
		}
	}
	for g := range guards {
		t.cfg.UpdateGuard(ctx, req, g.Folder)
		defer t.cfg.UpdateGuard(ctx, req, g.Folder)
	}
	// An index may have gone a moment after its table.
	withIndexes := map[string]*snapshot.DeletedTable{}
	for _, d := range t.w.DeletedIn(vanished, snapshot.ForChange) {
		withIndexes[d.Home] = d
	}
	batch := recalling{t, t.w.SQL()}
	for _, d := range all {
		recall, now := batch.moveOut, *d
		if d.Vanished != nil {
			recall = batch.copyOut
		}
		switch fresh := withIndexes[d.Home]; {
		case fresh != nil && guard.IsUnread(fresh.Flaw):
			err = errors.Join(err, fresh.Flaw)
			continue
		case fresh != nil && len(fresh.Vanished.Tables) > 0:
			now.Vanished = fresh.Vanished
		}
		did, failed := recall(ctx, req, &now, d.Origin(), target(d), expired)
		steps, err = append(steps, did...), errors.Join(err, failed)
	}
	return steps, err
}

// copyOut first makes a deleted table of a vanished one, beside its target, and then moves that out.
func (t recalling) copyOut(ctx context.Context, req commit.Request, old *snapshot.DeletedTable, origin, target string, expired bool) ([]commit.Step, error) {
	dryRun, into := req, path.Dir(target)
	dryRun.DryRun = true
	steps, err := t.moveOut(ctx, dryRun, old, origin, target, expired)
	if err != nil {
		return nil, err
	}
	d := t.w.RereadDeleted(old)
	if d.Dir == "" {
		return nil, t.gone(old)
	}
	var createDatabase []string
	switch _, err := t.st.Stat(into); {
	case store.IsMissing(err) && strings.HasPrefix(origin, into+"/"), t.guard.RemakesZone(d, into):
		createDatabase = []string{t.sql.CreateDatabase(into)}
	case err != nil:
		return nil, fmt.Errorf("%s cannot be recalled: %w; make that folder first", t.name(d), err)
	}
	advice := t.guard.OwnerAdvice(d)
	if req.DryRun {
		steps[0].Commands = t.guard.CopyCommands(d, into)
	} else {
		home, copyErr := t.guard.ToTrash(ctx, ofGuard(req), d, into)
		copied := t.w.DeletedIn([]string{home}, snapshot.ForChange)[0]
		if copied.Dir == "" {
			if errors.Is(copyErr, guard.ErrGone) {
				copyErr = nil
			}
			return nil, cmp.Or(copyErr, copied.Flaw, t.gone(d))
		}
		if copyErr != nil {
			t.log.Warn("the guard keeps its own copy of the recalled table until that expires", "error", copyErr)
		}
		// Its deadline was checked before the copying, which may have taken long.
		if steps, err = t.moveOut(ctx, req, copied, origin, target, true); len(steps) == 0 {
			return nil, err
		}
	}
	steps[0].Detail = fmt.Sprintf("the vanished table %s, covered up to %s; any later statement is lost", d.Name, d.Vanished.Tables[0].Covered.UTC().Format(time.RFC3339)) + advice(target)
	steps[0].Bytes, steps[0].SQL = d.Vanished.Bytes(), append(createDatabase, steps[0].SQL...)
	return steps, err
}

// moveOut recalls a deleted table. origin is where engines last saw it.
func (t recalling) moveOut(ctx context.Context, req commit.Request, old *snapshot.DeletedTable, origin, target string, expired bool) ([]commit.Step, error) {
	return t.change(ctx, req, old, func(d *snapshot.DeletedTable, _ homes) ([]commit.Step, error) {
		name := t.name(d)
		if !expired && !t.w.Now().Before(d.Deadline) {
			return nil, commit.Refuse(ErrExpired, "%s: its deadline passed at %s; `carbonfs recall --expired` still brings it back", name, d.Deadline.UTC().Format(time.RFC3339))
		}
		if err := t.w.CheckCopy(d); err != nil {
			return nil, commit.Refuse(snapshot.ErrUnsafe, "%s cannot be recalled: %v", name, err)
		}
		if err := t.chooseNames(d, target); err != nil {
			return nil, fmt.Errorf("%s cannot be recalled: %w", name, err)
		}
		trueName, oldName := t.sql.NameAfter(d, d.Origin()), ""
		steps := []commit.Step{{Table: t.w.Name(target), Action: ActionRecall, Detail: "the table " + d.Name + renamed(d.Manifest.Table, trueName), SQL: t.sql.Refresh(d, origin, target)}}
		if trueName != d.Manifest.Table && path.Base(target) != d.Manifest.Table {
			oldName = trueName
		}
		if req.DryRun {
			return steps, nil
		}
		err := t.clearRemnants(d, target)
		if err == nil {
			err = t.bringIndexes(d)
		}
		if err == nil {
			err = t.writeManifest(d)
		}
		if err == nil {
			t.logEvent(req, d.Dir, ActionRecall, "the table, as "+t.w.Name(target), oldName)
			err = t.moveTable(d.Dir, target)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		t.sql.Recalled(target)
		if err := t.vacate(d); err != nil {
			t.log.Warn("the table is recalled, and the next pass will move its indexes", "table", name, "error", err)
		}
		return steps, nil
	})
}

// chooseNames checks the target, and finds a free name beside it for each index.
func (t recalling) chooseNames(d *snapshot.DeletedTable, target string) error {
	into, name := path.Dir(target), path.Base(target)
	// A table may always go back to where it was, however odd that place is.
	if target != d.Origin() {
		if err := t.checkNewPlace(target); err != nil {
			return err
		}
	}
	taken := map[string]bool{name: true}
	var unknown error
	free := func(name string) bool {
		_, err := t.st.Stat(path.Join(into, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			unknown = err
		}
		return errors.Is(err, fs.ErrNotExist) || err == nil && t.remnant(path.Join(into, name)) != nil
	}
	if !free(name) {
		if infos, err := t.st.List(target); err == nil && len(infos) == 0 {
			return commit.Refuse(snapshot.ErrUnsafe, "the name %s is taken by an empty folder; remove that from the store, or choose another name with `carbonfs recall --as NAME`", t.w.Name(target))
		}
		if isTable, err := t.w.IsTable(target); err == nil && !isTable {
			return commit.Refuse(snapshot.ErrUnsafe, "the name %s is taken by something that is no table, perhaps what is left of this one; move that out of the store, or choose another name with `carbonfs recall --as NAME`", t.w.Name(target))
		}
		return cmp.Or(unknown, commit.Refuse(snapshot.ErrUnsafe, "the name %s is taken; choose another, with `carbonfs recall --as NAME` or as mv's target", t.w.Name(target)))
	}
	inSQL := t.sql.NameAfter(d, target)
	if err := t.sql.CheckFree(target, inSQL); err != nil {
		return err
	}
	taken[inSQL], d.Manifest.Into = true, into
	isTaken := func(name string) bool { return taken[name] || t.sql.CheckFree(path.Join(into, name), name) != nil }
	strays := t.w.StrayIndexes(d)
	for i := range d.Manifest.Indexes {
		index := &d.Manifest.Indexes[i]
		if index.As = index.Name; isTaken(index.As) || !free(index.As) && (into != d.Folder || !slices.Contains(strays, index.Name)) {
			if index.As = name + "_" + index.Name; isTaken(index.As) || !free(index.As) {
				return cmp.Or(unknown, commit.Refuse(snapshot.ErrUnsafe, "both %s and %s are taken, so its index has no name; choose another for the table", index.Name, index.As))
			}
		}
		taken[index.As] = true
	}
	return unknown
}

func (t *Trash) checkNewPlace(target string) error {
	inside, ok := store.Within(t.st.Root(), target)
	if name := path.Base(target); !ok || isReserved(name) || strings.Contains("/"+inside, "/.") {
		return commit.Refuse(snapshot.ErrUnsafe, "%q is a name that carbonfs or CarbonData reserves, or lies outside the store; choose another", name)
	}
	for dir := path.Dir(target); len(dir) >= len(t.st.Root()) && dir != "/"; dir = path.Dir(dir) {
		if table, err := t.w.IsTable(dir); err != nil || table {
			return cmp.Or(err, commit.Refuse(snapshot.ErrUnsafe, "%s is a table; choose a free name outside it", t.w.Name(dir)))
		}
	}
	return nil
}

func isReserved(name string) bool {
	return !carbon.IsBaseName(name) || strings.HasPrefix(name, ".") || strings.HasSuffix(name, snapshot.TrashName) ||
		snapshot.PlainName(name) != name || name == "_system" || name == carbon.MetadataDir || name == "lost+found"
}
