// Package account finds this host's users and groups.
//
// A static binary reads only /etc/passwd and /etc/group. What they lack is asked
// of getent(1), which also knows LDAP, SSSD and the rest of nsswitch.conf.
package account

import (
	"context"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	getentTimeout = 5 * time.Second
	// missLife lets an account appear once it is made, or its directory is back.
	missLife = time.Minute
)

// UserID returns the id of the user with a name.
func UserID(name string) (uint32, bool) {
	return idOf("passwd", name, func() (string, error) {
		u, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return u.Uid, nil
	})
}

// GroupID returns the id of the group with a name.
func GroupID(name string) (uint32, bool) {
	return idOf("group", name, func() (string, error) {
		g, err := user.LookupGroup(name)
		if err != nil {
			return "", err
		}
		return g.Gid, nil
	})
}

// UserName returns the name of the user with an id, or "".
func UserName(uid int) string {
	id := strconv.Itoa(uid)
	return remembered(question{"passwd", id, nameField}, func() (string, error) {
		u, err := user.LookupId(id)
		if err != nil {
			return "", err
		}
		return u.Username, nil
	})
}

func idOf(database, name string, local func() (string, error)) (uint32, bool) {
	id, err := strconv.ParseUint(remembered(question{database, name, idField}, local), 10, 32)
	return uint32(id), err == nil
}

// The fields that passwd and group have in common.
const (
	nameField = 0
	idField   = 2
)

type question struct {
	database, key string
	field         int
}

type answer struct {
	mu    sync.Mutex
	value string
	at    time.Time
}

var answers sync.Map

func remembered(q question, local func() (string, error)) string {
	known, ok := answers.Load(q)
	if !ok {
		known, _ = answers.LoadOrStore(q, &answer{})
	}
	a := known.(*answer)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.value == "" && time.Since(a.at) > missLife {
		var err error
		if a.value, err = local(); err != nil {
			a.value = getent(q)
		}
		a.at = time.Now()
	}
	return a.value
}

func getent(q question) string {
	if _, err := strconv.Atoi(strings.TrimSpace(q.key)); q.key == "" || err == nil && q.field == idField {
		return "" // getent would take this name for an id.
	}
	ctx, cancel := context.WithTimeout(context.Background(), getentTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "getent", "--", q.database, q.key)
	cmd.WaitDelay = time.Second
	line, err := cmd.Output()
	if fields := strings.Split(string(line), ":"); err == nil && len(fields) > idField {
		return fields[q.field]
	}
	return ""
}
