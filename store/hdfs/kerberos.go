package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	krb "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"golang.org/x/sync/singleflight"
)

// login keeps a ticket-granting ticket valid. It reads the keytab or the ticket
// cache anew each time, so either can be replaced while we run.
type login struct {
	conf              *config.Config
	keytab, principal string
	current           atomic.Pointer[ticket]
	refreshing        singleflight.Group
}

type ticket struct {
	credentials.Credential
	client *krb.Client
}

func logIn(ctx context.Context, keytab, principal string) (*login, error) {
	file := cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	conf, err := config.Load(file)
	if err != nil && !errors.As(err, new(config.UnsupportedDirective)) {
		return nil, fmt.Errorf("the cluster uses Kerberos: %w; set KRB5_CONFIG", err)
	}
	l := &login{conf: conf, keytab: keytab, principal: principal}
	if _, err := l.refresh(); err != nil {
		return nil, err
	}
	go l.keepFresh(ctx)
	return l, nil
}

// keepFresh runs even while we are idle, since an expired ticket cannot be renewed.
func (l *login) keepFresh(ctx context.Context) {
	for sleep(ctx, max(time.Until(l.current.Load().EndTime)/2, time.Second)) {
		if _, err := l.refresh(); err != nil && time.Now().After(l.current.Load().EndTime) {
			// The next connection reports it. Until then, spare the KDC.
			sleep(ctx, time.Minute)
		}
	}
}

func (l *login) client() (*krb.Client, error) {
	t := l.current.Load()
	if time.Now().After(t.EndTime) {
		var err error
		if t, err = l.refresh(); err != nil {
			return nil, err
		}
	}
	return t.client, nil
}

func (l *login) refresh() (*ticket, error) {
	fresh, err, _ := l.refreshing.Do("", func() (any, error) {
		obtain := l.fromCache
		if l.keytab != "" {
			obtain = l.fromKeytab
		}
		tgt, err := obtain()
		if err != nil {
			return nil, err
		}
		// Going by the first login's time, the library would renew on each use.
		tgt.AuthTime = time.Now()
		cache := &credentials.CCache{DefaultPrincipal: tgt.Client, Credentials: []*credentials.Credential{tgt}}
		client, err := krb.NewFromCCache(cache, l.conf)
		if err != nil {
			return nil, err
		}
		t := &ticket{*tgt, client}
		l.current.Store(t)
		return t, nil
	})
	if err != nil {
		return nil, fmt.Errorf("log in to Kerberos: %w", err)
	}
	return fresh.(*ticket), nil
}

func (l *login) fromKeytab() (*credentials.Credential, error) {
	data, err := readLocal(l.keytab)
	if err != nil {
		return nil, err
	}
	keys := keytab.New()
	// The parser's errors quote the file, keys and all.
	if keys.Unmarshal(data) != nil || len(keys.Entries) == 0 {
		return nil, fmt.Errorf("%s is not a keytab, or has no keys", l.keytab)
	}
	name, realm := l.split(cmp.Or(l.principal, keys.Entries[0].Principal.String()))
	client := krb.NewWithKeytab(name, realm, keys, l.conf, krb.DisablePAFXFAST(true))
	request, err := messages.NewASReqForTGT(realm, l.conf, client.Credentials.CName())
	if err != nil {
		return nil, err
	}
	reply, err := client.ASExchange(realm, request, 0)
	if err != nil {
		return nil, fmt.Errorf("as %s@%s with %s: %w", name, realm, l.keytab, err)
	}
	return granted(reply.KDCRepFields)
}

func (l *login) split(principal string) (name, realm string) {
	if host, err := hostname(); err == nil && strings.Contains(principal, "/_HOST") {
		principal = strings.Replace(principal, "/_HOST", "/"+strings.ToLower(canonicalName(host)), 1)
	}
	name, realm, _ = strings.Cut(principal, "@")
	return name, cmp.Or(realm, l.conf.LibDefaults.DefaultRealm)
}

var hostname = os.Hostname

// canonicalName does as Hadoop does for _HOST: it takes the name of the host's
// address, provided that this name leads back to it. Otherwise host stays as it is.
func canonicalName(host string) string {
	ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
	defer cancel()
	// A look-up that fails gives no names, and the login then says which one it tried.
	for _, network := range []string{"ip4", "ip6"} {
		addresses, _ := net.DefaultResolver.LookupIP(ctx, network, host)
		for _, address := range addresses {
			names, _ := net.DefaultResolver.LookupAddr(ctx, address.String())
			for _, name := range names {
				name = strings.TrimSuffix(name, ".")
				if back, _ := net.DefaultResolver.LookupIP(ctx, network, name); slices.ContainsFunc(back, address.Equal) {
					return name
				}
			}
		}
	}
	return host
}

// fromCache takes the ticket cache's ticket if it outlasts ours, and else renews ours.
func (l *login) fromCache() (*credentials.Credential, error) {
	tgt, err := l.readCache()
	ours := l.current.Load()
	if ours == nil || time.Now().After(ours.EndTime) || err == nil && tgt.EndTime.After(ours.EndTime) {
		if err != nil {
			return nil, fmt.Errorf("%w; run kinit, or give --keytab", err)
		}
		return tgt, nil
	}
	var old messages.Ticket
	if err := old.Unmarshal(ours.Ticket); err != nil {
		return nil, err
	}
	_, reply, err := ours.client.TGSREQGenerateAndExchange(old.SName, old.Realm, old, ours.Key, true)
	if err != nil {
		return nil, fmt.Errorf("renew the ticket: %w", err)
	}
	return granted(reply.KDCRepFields)
}

func (l *login) readCache() (tgt *credentials.Credential, err error) {
	file := strings.TrimPrefix(cmp.Or(os.Getenv("KRB5CCNAME"), fmt.Sprintf("/tmp/krb5cc_%d", os.Getuid())), "FILE:")
	if kind, _, ok := strings.Cut(file, ":"); ok && !strings.Contains(kind, "/") {
		return nil, fmt.Errorf("carbonfs cannot read a %s ticket cache: set KRB5CCNAME to FILE:path", kind)
	}
	defer func() {
		// The parser runs off the end of a file that kinit is still writing.
		if recover() != nil {
			err = fmt.Errorf("the ticket cache %s is damaged", file)
		}
	}()
	cache, err := credentials.LoadCCache(file)
	if err != nil {
		return nil, fmt.Errorf("read the ticket cache: %w", err)
	}
	holder, realm := cache.GetClientPrincipalName().PrincipalNameString(), cache.GetClientRealm()
	if wantName, wantRealm := l.split(l.principal); l.principal != "" && (holder != wantName || realm != wantRealm) {
		return nil, fmt.Errorf("the ticket in %s is for %s@%s, not %s", file, holder, realm, l.principal)
	}
	tgt, ok := cache.GetEntry(types.NewPrincipalName(nametype.KRB_NT_SRV_INST, "krbtgt/"+realm))
	if !ok || time.Now().After(tgt.EndTime) {
		return nil, fmt.Errorf("the ticket in %s has expired", file)
	}
	return tgt, nil
}

func granted(reply messages.KDCRepFields) (*credentials.Credential, error) {
	encoded, err := reply.Ticket.Marshal()
	part := reply.DecryptedEncPart
	tgt := &credentials.Credential{Key: part.Key, StartTime: part.StartTime, EndTime: part.EndTime, RenewTill: part.RenewTill, Ticket: encoded}
	tgt.Client.Realm, tgt.Client.PrincipalName = reply.CRealm, reply.CName
	tgt.Server.Realm, tgt.Server.PrincipalName = part.SRealm, part.SName
	return tgt, err
}
