package hdfs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"carbonfs/store"
	"carbonfs/store/hdfs"
	"carbonfs/store/storetest"
)

// Not parallel: renewal reads KRB5CCNAME, which other tests would change.
func TestKerberos(t *testing.T) {
	c := storetest.StartCluster(t, storetest.KerberosHDFS, "SERVERS_SETTINGS=hadoop.rpc.protection=privacy")
	folder := func(t *testing.T) string {
		root := c.NewFolder(t)
		c.Java(t).Do(t, "dfs", "-chown", "carbonfs", root)
		return root
	}
	root := folder(t)
	refused := func(opts hdfs.Options, want string, env ...string) {
		t.Helper()
		if _, err := tryOpen(t, c.Address+root, opts, append(c.Env(), env...)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v %s: got %v, want %q", opts, env, err, want)
		}
	}
	damaged := t.TempDir() + "/damaged"
	must(t, os.WriteFile(damaged, []byte{5, 4, 0}, 0o600))
	refused(hdfs.Options{}, "run kinit")
	refused(hdfs.Options{}, "damaged", "KRB5CCNAME="+damaged)
	refused(hdfs.Options{}, "FILE:", "KRB5CCNAME=KEYRING:persistent:1000")
	refused(hdfs.Options{Keytab: damaged}, "not a keytab")
	refused(hdfs.Options{Keytab: c.Keytab(), Principal: "stranger"}, "as stranger@")
	refused(hdfs.Options{Keytab: "/dev/zero"}, "limit of 16 MiB")
	c.Kinit(t)
	refused(hdfs.Options{Principal: "stranger"}, "not stranger")

	// The keytab has hdfs/localhost, which is the canonical name of this one.
	t.Cleanup(hdfs.SetHostname("127.0.0.1"))
	open(t, c, root, hdfs.Options{Keytab: filepath.Join(filepath.Dir(c.Keytab()), "hdfs.keytab"), Principal: "hdfs/_HOST"})

	c.Kinit(t)
	logins := map[string]*hdfs.Store{
		"cache":  open(t, c, root, hdfs.Options{}),
		"keytab": open(t, c, root, hdfs.Options{Keytab: c.Keytab(), Principal: storetest.Principal}),
	}
	expired := time.After(2 * storetest.TicketLife)
	t.Run("Conformance", func(t *testing.T) {
		storetest.Conformance(t, func(t *testing.T) store.Store {
			return open(t, c, folder(t), hdfs.Options{Keytab: c.Keytab()})
		})
	})
	<-expired
	refused(hdfs.Options{}, "has expired")

	// No connection outlives this, so each store needs a valid ticket.
	c.KillNamenode(t)
	c.StartNamenode(t)
	for name, s := range logins {
		holds(t, s, create(t, s, name, "secret"), "secret")
	}
	c.NewJava(t).Do(t, "stream", root+"/cache", " and more")
	holds(t, logins["keytab"], root+"/cache", "secret and more")
}
