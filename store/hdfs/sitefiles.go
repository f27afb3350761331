package hdfs

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/colinmarc/hdfs/v2/hadoopconf"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLocalFile bounds a file of settings or keys, so that a wrong path cannot exhaust memory.
const maxLocalFile = 16 << 20

func readLocal(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, maxLocalFile+1))
	if len(data) > maxLocalFile {
		return nil, fmt.Errorf("%s is over the limit of 16 MiB", name)
	}
	return data, err
}

// findSiteFiles reads the first of Hadoop's usual folders that has a configuration. Without one it returns nil.
func findSiteFiles() (hadoopconf.HadoopConf, error) {
	dirs := []string{"/etc/hadoop/conf"}
	if home := os.Getenv("HADOOP_HOME"); home != "" {
		dirs = []string{filepath.Join(home, "etc", "hadoop"), filepath.Join(home, "conf"), dirs[0]}
	}
	for _, dir := range dirs {
		if conf, err := readSiteFiles(dir); conf != nil || err != nil {
			return conf, err
		}
	}
	return nil, nil
}

// readSiteFiles stands in for the library's reader, which knows only UTF-8. It returns nil if dir has neither file.
func readSiteFiles(dir string) (conf hadoopconf.HadoopConf, err error) {
	for _, base := range []string{"core-site.xml", "hdfs-site.xml"} {
		name := filepath.Join(dir, base)
		data, err := readLocal(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		var site struct {
			Properties []struct {
				Name  string `xml:"name"`
				Value string `xml:"value"`
			} `xml:"property"`
		}
		decoder := xml.NewDecoder(transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(encoding.Nop.NewDecoder())))
		decoder.CharsetReader = toUTF8
		if err := decoder.Decode(&site); err != nil {
			return nil, fmt.Errorf("%s: %w; correct that file", name, err)
		}
		if conf == nil {
			conf = hadoopconf.HadoopConf{}
		}
		for _, p := range site.Properties {
			conf[strings.TrimSpace(p.Name)] = p.Value
		}
	}
	return conf, nil
}

func toUTF8(charset string, in io.Reader) (io.Reader, error) {
	if strings.HasPrefix(strings.ToLower(charset), "utf-16") {
		return in, nil // Its declaration could be read, so the byte order mark has seen to it.
	}
	declared, err := htmlindex.Get(charset)
	if err != nil {
		return nil, err
	}
	return declared.NewDecoder().Reader(in), nil
}
