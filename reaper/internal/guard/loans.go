package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"carbonfs/snapshot"
	"carbonfs/snapshot/journal"
	"carbonfs/store"
)

// ActionExpire ends a shallow clone.
const ActionExpire = "expire"

// Lend keeps snapshots of a table's guard for a shallow clone, which is whole in its staging folder.
func (g *Guard) Lend(ctx context.Context, req Request, table string, loan journal.Loan) error {
	guard, err := g.w.GuardOf(table, snapshot.ForChange)
	if guard == nil {
		return cmp.Or(err, errors.New("the guard has just been turned off; leave out --shallow"))
	}
	if loan.TableID, err = g.w.TableID(loan.Staged); err != nil {
		return err
	}
	_, err = g.inSession(ctx, req, guard, func(s *session) error {
		k := s.keeper.(*snapshots)
		if _, err := k.begin(false, 0); err != nil {
			return err
		}
		ours, _, err := guard.Snapshots(k.state)
		if i := slices.IndexFunc(loan.Snapshots, func(name string) bool { return !slices.Contains(ours, name) }); err != nil || i >= 0 {
			return cmp.Or(err, fmt.Errorf("the guard has just given up its snapshot: %w; run it again", snapshot.ErrBusy))
		}
		state := *k.state
		state.Loans = append(slices.Clone(state.Loans), loan)
		return k.saveState(state)
	})
	return err
}

// endLoans gives up those whose time is over or whose clone is gone.
func (k *snapshots) endLoans() (failed error) {
	state := *k.state
	state.Loans = nil
	for _, loan := range k.state.Loans {
		ended, err := k.endLoan(&loan)
		if failed = errors.Join(failed, k.failed(loan.Clone, err)); !ended {
			state.Loans = append(state.Loans, loan)
		}
	}
	return errors.Join(failed, k.saveState(state))
}

// endLoan follows a clone that has moved, and makes it fail before its snapshots can go.
func (k *snapshots) endLoan(loan *journal.Loan) (ended bool, _ error) {
	// A clone moves from Staged to Clone, so looking in that order cannot miss it.
	staged, stagedErr := k.w.TableID(loan.Staged)
	placed, err := k.w.TableID(loan.Clone)
	if err = cmp.Or(stagedErr, err); err != nil {
		return false, err
	}
	isStaged, isPlaced := staged == loan.TableID, placed == loan.TableID
	// A table that is moved during a search can be missed by it, so a second one must agree.
	for try := 0; try < 2 && !isStaged && !isPlaced && err == nil; try++ {
		isPlaced, err = k.findClone(loan)
	}
	until := loan.Until
	if err != nil { // The failure may pass. If it does not, the snapshot must not stay for good.
		until = until.Add(journal.Day)
	}
	if !k.closing && k.w.Now().Before(until) {
		return !isStaged && !isPlaced && err == nil, err
	}
	if err := k.probe(); err != nil || !isPlaced {
		return err == nil, err
	}
	detail := "the shallow clone, which now fails when it is read"
	switch err := k.cfg.Expire(k.ctx, loan.Clone, loan.Snapshots); {
	case errors.Is(err, snapshot.ErrUnsafe):
		detail = "the shallow clone, which carbonfs may not change, and which fails once its snapshot has gone"
	case err != nil:
		return false, err
	}
	k.events = append(k.events, Event{Table: k.w.Name(loan.Clone), Action: ActionExpire, Detail: detail + "; drop it with DROP TABLE"})
	return true, nil
}

// findClone looks for a clone by its id, in the trash too, and gives the loan its new place.
func (k *snapshots) findClone(loan *journal.Loan) (found bool, _ error) {
	// The clone need not be below the guarded folder, nor in the part of the store that this process serves.
	top := k.guard.Folder
	for _, dir := range []string{k.st.Root(), loan.Clone} {
		for _, within := store.Within(top, dir); !within && top != "/"; _, within = store.Within(top, dir) {
			top = path.Dir(top)
		}
	}
	tables, errs := k.discover(top, nil)
	for _, table := range tables {
		id, err := k.w.TableID(table.dir)
		if errs = append(errs, err); id == loan.TableID && !table.claimed {
			loan.Clone = table.dir
			return true, nil
		}
	}
	if err := cmp.Or(errs...); err != nil {
		return false, fmt.Errorf("the shallow clone has left its place, and keeps its snapshot until a day after its time, since the search for it failed: %w", err)
	}
	return false, nil
}
