package node

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
)

const recordFormat = 2

// A Record is the content of bootstrap.json: the choices that the config file has no key for, and what set-up has left.
type Record struct {
	// Format is 0 if the node has no record.
	Format int `json:"format"`
	nomadconf.Launch
	// NomadName is the agent's name in lower case. If the config has another, the operator chose that.
	NomadName string   `json:"nomad_name"`
	Checkers  Checkers `json:"checkers"`
	// AssumesNoConsul is true if the checker http was chosen only because there was no sign of Consul.
	AssumesNoConsul bool `json:"assumes_no_consul,omitempty"`
	// Consul holds the variables that say how Consul was reached at set-up. It is nil if they are unknown.
	Consul map[string]string `json:"consul,omitzero"`
	// ConsulIsUnconfirmed is true if a later set-up took that address from Nomad,
	// and the operator has not named it since.
	ConsulIsUnconfirmed bool   `json:"consul_is_unconfirmed,omitempty"`
	ConsulTokenFile     string `json:"consul_token_file,omitempty"`
	// DelegateFrom is the directory that --delegate named for the installed delegate.
	DelegateFrom string `json:"delegate_from,omitempty"`
	// CopiedIdentityCA is a file of the operator's CAs that format 1 copied into the node CA's file.
	CopiedIdentityCA string `json:"identity_ca,omitempty"`

	// Files are the checkers' files, which Down removes.
	Files []string `json:"files"`
	// Up is true from "healthcert up" until "healthcert down": the node's programs should be running.
	Up bool `json:"up,omitempty"`
	// Staged is true from "--stage" until an "up" sees verify_https_client on: Nomad may have that setting off.
	Staged bool `json:"staged,omitempty"`
	// Outdated are the units that were running when their arguments changed, and that set-up has not restarted since.
	Outdated []Unit `json:"outdated_units,omitempty"`
	// FormerNames are other names of this node, under which a heartbeat may have left checks in Consul.
	FormerNames []string `json:"former_names,omitempty"`
	Migration
}

// A Checker is one of a node's checkers.
type Checker struct {
	Kind render.Kind `json:"kind"`
	// Identity is the label of its identity in the config.
	Identity string `json:"identity"`
	// Gates are HOST:PORT of the gates that it asks. With none, it asks this node's.
	Gates  []string `json:"gates,omitempty"`
	Listen string   `json:"listen,omitempty"`
}

// Exists reports whether the record was read from a file.
func (r Record) Exists() bool { return r.Format != 0 }

// Checkers are a node's checkers, at most one of each kind.
type Checkers []Checker

// Find returns the checker of a kind, if there is one.
func (all Checkers) Find(kind render.Kind) (Checker, bool) {
	i := slices.IndexFunc(all, func(c Checker) bool { return c.Kind == kind })
	if i < 0 {
		return Checker{}, false
	}
	return all[i], true
}

// Has reports whether there is a checker of the kind.
func (all Checkers) Has(kind render.Kind) bool {
	_, has := all.Find(kind)
	return has
}

// use reports whether one of the checkers reads the identity with a label.
func (all Checkers) use(label string) bool {
	return slices.ContainsFunc(all, func(c Checker) bool { return c.Identity == label })
}

// Has reports whether the record lists a checker of the kind.
func (r Record) Has(kind render.Kind) bool { return r.Checkers.Has(kind) }

func recordPath(stateDir string) string { return filepath.Join(stateDir, "bootstrap.json") }

// ReadRecord reads the record in a state directory, in any format. It returns
// the zero Record if there is none. c is the node's config, or nil if that is unknown.
func ReadRecord(stateDir string, c *config.Config) (r Record, err error) {
	path := recordPath(stateDir)
	data, err := readfile.Text(path, readfile.MaxConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(data, &r)
	if r.Format > recordFormat {
		return r, problemf("upgrade healthcert", "%s has format %d, from a later release", path, r.Format)
	}
	if err == nil && r.Format < recordFormat {
		err = r.upgradeFormat1(data, c)
	}
	for _, checker := range r.Checkers {
		if _, kindErr := render.ParseKind(string(checker.Kind)); kindErr != nil {
			err = kindErr
		}
	}
	if err != nil {
		return r, problemf("delete it, and run up or bootstrap again with all its flags",
			"%s is damaged: %w", path, err)
	}
	return r, nil
}

func (r Record) encode() []byte {
	r.Format = recordFormat
	// A nil list must encode as [], so that it gives the same text as an empty list.
	r.Files = append([]string{}, r.Files...)
	r.Checkers = append([]Checker{}, r.Checkers...)
	data, _ := json.MarshalIndent(r, "", "  ") // strings, lists and maps always encode
	return append(data, '\n')
}

// fileOf returns the recorded path of a checker's file, or "".
func (r Record) fileOf(kind render.Kind) string {
	i := slices.IndexFunc(r.Files, func(path string) bool { return filepath.Base(path) == kind.FileName() })
	if i < 0 {
		return ""
	}
	return r.Files[i]
}
