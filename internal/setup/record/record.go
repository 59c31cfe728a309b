// Package record keeps what bootstrap chose and wrote on a node, in the file
// bootstrap.json. Later runs of bootstrap read it, and so do verify and config.
package record

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

const currentFormat = 1

// Choices are the flags of bootstrap that the config file has no key for.
type Choices struct {
	NomadConfig     []string     `json:"nomad_config"`
	Checker         checker.Kind `json:"checker"`
	ConsulConfigDir string       `json:"consul_config_dir"`
	ConsulTokenFile string       `json:"consul_token_file,omitempty"`
	RelayListen     string       `json:"relay_listen,omitempty"`
	// Gates are HOST:PORT of the gates that the checker asks. With none, it asks this node's.
	Gates     []string          `json:"gates,omitempty"`
	Publisher checker.Publisher `json:"jwks,omitzero"`
}

// Or returns c with each empty field taken from other.
func (c Choices) Or(other Choices) Choices {
	if len(c.NomadConfig) == 0 {
		c.NomadConfig = other.NomadConfig
	}
	if len(c.Gates) == 0 {
		c.Gates = other.Gates
	}
	c.Publisher = c.Publisher.Or(other.Publisher)
	c.Checker = cmp.Or(c.Checker, other.Checker)
	c.ConsulConfigDir = cmp.Or(c.ConsulConfigDir, other.ConsulConfigDir)
	c.ConsulTokenFile = cmp.Or(c.ConsulTokenFile, other.ConsulTokenFile)
	c.RelayListen = cmp.Or(c.RelayListen, other.RelayListen)
	return c
}

// A Record is the content of bootstrap.json.
type Record struct {
	Format int `json:"format"`
	Choices
	// NomadName is the name that the Nomad agent had, in lower case. If the config
	// file names the node differently, the operator chose that name.
	NomadName string `json:"nomad_name"`
	// DelegateFrom is the directory that --delegate named for the installed delegate.
	DelegateFrom string `json:"delegate_from,omitempty"`
	// IdentityCA is the operator's file of identity CAs, where the config names a copy that also holds the node CA.
	IdentityCA string `json:"identity_ca,omitempty"`
	// Files are the paths that bootstrap added for Nomad and the checker. Undo removes them.
	Files []string `json:"files"`
	State
}

// State is what later commands must know of how the node was left.
type State struct {
	// Up is true from "healthcert up" until "healthcert down": the node's programs should be running.
	Up bool `json:"up,omitempty"`
	// StandIn is the path of a Consul file that is left from a checker which defined the agent's services.
	// It keeps them in DNS, with TCP checks alone, until Nomad restarts and registers itself again.
	StandIn string `json:"stand_in,omitempty"`
}

// Path returns the path of the record in a state directory.
func Path(stateDir string) string { return filepath.Join(stateDir, "bootstrap.json") }

// Read reads the record in a state directory. It returns the zero Record if bootstrap has not run.
func Read(stateDir string) (r Record, err error) {
	path := Path(stateDir)
	data, err := readfile.Text(path, readfile.MaxConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s is damaged: %w; delete it and run bootstrap again with all its flags", path, err)
	}
	if r.Format > currentFormat {
		return r, fmt.Errorf("%s has format %d, from a later release; upgrade healthcert", path, r.Format)
	}
	return r, nil
}

// Exists reports whether the record was read from a file.
func (r Record) Exists() bool { return r.Format != 0 }

// Publishes reports whether the node is set up to run the key publisher.
func (r Record) Publishes() bool {
	spec, _ := checker.Lookup(checker.JWKS)
	return slices.ContainsFunc(r.Files, func(path string) bool { return filepath.Base(path) == spec.Daemon.EnvFileName() })
}

// Encode returns the text of bootstrap.json, in the current format.
func (r Record) Encode() ([]byte, error) {
	r.Format = currentFormat
	data, err := json.MarshalIndent(r, "", "  ")
	return append(data, '\n'), err
}
