// Package nomadconf reads a Nomad agent's own config files, merged as Nomad
// merges them and with Nomad's defaults. It never imports Nomad, whose licence
// is BUSL.
package nomadconf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// An Agent is what healthcert needs to know of a Nomad agent.
type Agent struct {
	Name           string
	Region         nomad.Region
	Server, Client bool
	// Local is where this machine reaches the agent. Advertised is what the agent tells others.
	Local, Advertised Endpoints
	// BindHost is the address to which the HTTP listener is bound, as in "0.0.0.0".
	BindHost string
	TLS      TLS
	Consul   Consul
	// Warnings name what the operator set and healthcert cannot read or does not follow.
	Warnings []string
}

// Endpoints are an agent's three listeners. A client has only the first.
type Endpoints struct{ HTTP, RPC, Serf network.HostPort }

// A File is a config file that is not on disk yet.
type File struct {
	Path string
	Text []byte
}

// Load reads files and directories in the order of Nomad's -config flags. It reads the
// pending files as if they were written: in name order if they are in one of the
// directories, and otherwise last. It also reads the nomad.env beside them.
func Load(paths []string, pending ...File) (Agent, error) {
	files, err := configFiles(paths, pending)
	if err != nil {
		return Agent{}, err
	}
	merged := settings{}
	for _, file := range files {
		if file.Text == nil {
			if file.Text, err = readfile.Text(file.Path, readfile.MaxConfig); err != nil {
				return Agent{}, err
			}
		}
		s, err := parse(file.Path, file.Text)
		if err != nil {
			return Agent{}, err
		}
		merged.merge(s)
	}
	// The file may be root's alone, which must not stop another user's "healthcert status".
	unreadable := merged.addEnvironment(paths)
	a, err := merged.agent()
	if unreadable != nil {
		a.Warnings = append(a.Warnings, "Nomad's CONSUL_* variables are unknown: "+unreadable.Error())
	}
	return a, err
}

func configFiles(paths []string, pending []File) ([]File, error) {
	var files []File
	for _, path := range paths {
		names, err := filesAt(path, pending)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			files = append(files, File{Path: name})
		}
	}
	for _, p := range pending {
		if i := slices.IndexFunc(files, func(f File) bool { return f.Path == p.Path }); i >= 0 {
			files[i] = p
		} else {
			files = append(files, p)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("there is no .hcl or .json file in %s; name Nomad's config with --nomad-config", strings.Join(paths, " or "))
	}
	return files, nil
}

// filesAt returns path if it is a file. For a directory it returns the files that Nomad would read, in Nomad's order.
func filesAt(path string, pending []File) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read Nomad's config: %w; name it with --nomad-config", err)
	} else if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read Nomad's config: %w", err)
	}
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); !entry.IsDir() && (ext == ".hcl" || ext == ".json") && !strings.HasPrefix(name, ".#") {
			names = append(names, filepath.Join(path, name))
		}
	}
	for _, p := range pending {
		if filepath.Dir(p.Path) == filepath.Clean(path) {
			names = append(names, p.Path)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (s settings) agent() (Agent, error) {
	hostname, _ := os.Hostname() // an empty name is refused where it is used
	a := Agent{
		Name:     s.text("name", hostname),
		Server:   s.boolean("server.enabled", false),
		Client:   s.boolean("client.enabled", false),
		TLS:      s.tls(),
		Warnings: s.consulWarnings(),
	}
	if !a.Server && !a.Client {
		return Agent{}, errors.New("Nomad's config enables neither server nor client; pass every -config path of the agent as --nomad-config")
	}
	var err error
	if a.Region, err = nomad.ParseRegion(s.text("region", "global")); err != nil {
		return Agent{}, err
	}
	if a.Consul, err = s.consul(); err != nil {
		return Agent{}, err
	}
	a.Local.HTTP, a.Advertised.HTTP, err = s.endpoint("http", DefaultHTTPPort)
	if hosts, err := s.bindHosts("http"); err == nil { // endpoint has reported any error
		a.BindHost = outermost(hosts)
	}
	if a.Server {
		var rpcErr, serfErr error
		a.Local.RPC, a.Advertised.RPC, rpcErr = s.endpoint("rpc", DefaultRPCPort)
		a.Local.Serf, a.Advertised.Serf, serfErr = s.endpoint("serf", DefaultSerfPort)
		err = cmp.Or(err, rpcErr, serfErr)
	}
	return a, err
}

// path returns a setting as an absolute path. Nomad resolves a relative path against its
// working directory, which the config does not state. So path tries the config file's
// directory, our working directory, and then /, where systemd starts Nomad.
func (s settings) path(k key) string {
	v := s[k]
	if v.text == "" || filepath.IsAbs(v.text) {
		return v.text
	}
	var candidates []string
	for _, dir := range []string{filepath.Dir(v.file), ".", "/"} {
		path, _ := filepath.Abs(filepath.Join(dir, v.text))
		if _, err := os.Stat(path); err == nil {
			return path
		}
		candidates = append(candidates, path)
	}
	return candidates[0]
}
