package hdfs

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"

	gohdfs "github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"

	"carbonfs/store/internal/account"
)

const defaultPort = "8020"

// configure finds the namenodes, and who we are to them, as Hadoop's own client would.
func (s *Store) configure(opts Options) error {
	conf, err := loadConf()
	if err != nil {
		return err
	}
	if s.authority == "" {
		defaultFS := cmp.Or(conf["fs.defaultFS"], conf["fs.default.name"])
		rest, ok := strings.CutPrefix(defaultFS, "hdfs://")
		if s.authority, _, _ = strings.Cut(rest, "/"); !ok || s.authority == "" {
			return fmt.Errorf("the URL names no namenode, and fs.defaultFS is %q; write hdfs://namenode:port/path, or set HADOOP_CONF_DIR", defaultFS)
		}
	}
	if s.namenodes = conf.NamenodesForNameservice(s.authority); s.namenodes == nil {
		s.namenodes = []string{s.authority}
	}
	for i, address := range s.namenodes {
		if _, _, err := net.SplitHostPort(address); err != nil {
			s.namenodes[i] = net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
		}
	}

	s.template = gohdfs.ClientOptionsFromConf(conf)
	if s.template.KerberosClient != nil {
		if s.template.KerberosServicePrincipleName == "" {
			return errors.New("the cluster uses Kerberos, but its configuration lacks dfs.namenode.kerberos.principal; add it to hdfs-site.xml")
		}
		s.login, err = logIn(s.ctx, opts.Keytab, opts.Principal)
		return err
	}
	if opts.Keytab != "" || opts.Principal != "" {
		return errors.New("a keytab or principal was given, but hadoop.security.authentication is not kerberos; set HADOOP_CONF_DIR to the cluster's configuration")
	}
	if s.template.User = os.Getenv("HADOOP_USER_NAME"); s.template.User == "" {
		s.template.User = cmp.Or(account.UserName(os.Getuid()), os.Getenv("USER"))
	}
	if s.template.User == "" {
		return fmt.Errorf("user %d has no name on this host; set HADOOP_USER_NAME", os.Getuid())
	}
	return nil
}

func loadConf() (conf hadoopconf.HadoopConf, err error) {
	if dir := os.Getenv("HADOOP_CONF_DIR"); dir == "" {
		conf, err = findSiteFiles()
	} else if conf, err = readSiteFiles(dir); conf == nil && err == nil {
		// Falling back on another configuration could mean another cluster.
		return nil, fmt.Errorf("HADOOP_CONF_DIR is %s, which has no core-site.xml or hdfs-site.xml", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("read Hadoop's configuration: %w", err)
	}
	expanded := hadoopconf.HadoopConf{}
	for key, value := range conf {
		expanded[key] = expand(conf, value, 4)
	}
	return expanded, nil
}

var variable = regexp.MustCompile(`\$\{[^${}\s]+\}`)

// expand fills in ${other.key} and ${env.NAME}.
func expand(conf hadoopconf.HadoopConf, value string, depth int) string {
	return variable.ReplaceAllStringFunc(strings.TrimSpace(value), func(whole string) string {
		key := whole[2 : len(whole)-1]
		value, ok := conf[key]
		if name, isEnv := strings.CutPrefix(key, "env."); isEnv {
			value, ok = os.LookupEnv(name)
		}
		if !ok || depth == 0 {
			return whole
		}
		return expand(conf, value, depth-1)
	})
}
