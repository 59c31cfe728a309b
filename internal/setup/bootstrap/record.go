package bootstrap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

const (
	// RecordFile is the name of the record in the state directory.
	RecordFile   = "bootstrap.json"
	recordFormat = 1
)

// Choices are the options that the config file has no place for.
type Choices struct {
	NomadConfig     []string `json:"nomad_config"`
	Checker         string   `json:"checker"`
	ConsulConfigDir string   `json:"consul_config_dir"`
	ConsulTokenFile string   `json:"consul_token_file,omitempty"`
	RelayListen     string   `json:"relay_listen,omitempty"`
}

func defaultChoices() Choices {
	return Choices{NomadConfig: []string{"/etc/nomad.d"}, Checker: checker.Default, ConsulConfigDir: "/etc/consul.d"}
}

// or fills what c leaves open from other.
func (c Choices) or(other Choices) Choices {
	if len(c.NomadConfig) == 0 {
		c.NomadConfig = other.NomadConfig
	}
	c.Checker = cmp.Or(c.Checker, other.Checker)
	c.ConsulConfigDir = cmp.Or(c.ConsulConfigDir, other.ConsulConfigDir)
	c.ConsulTokenFile = cmp.Or(c.ConsulTokenFile, other.ConsulTokenFile)
	c.RelayListen = cmp.Or(c.RelayListen, other.RelayListen)
	return c
}

// A record is what a run leaves in the state directory for later runs, for
// undo, and for the commands that need to find Nomad's config.
type record struct {
	Format int `json:"format"`
	Choices
	// NomadName tells a node name that came from Nomad from one that the operator chose.
	NomadName string `json:"nomad_name"`
	// Files are those added for Nomad and the checker.
	Files []string `json:"files"`
}

func (p *plan) record(files []string) record {
	return record{Choices: p.Choices, NomadName: strings.ToLower(p.agent.Name), Files: files}
}

// readRecord returns the zero record if bootstrap has not run.
func readRecord(stateDir string) (rec record, err error) {
	path := filepath.Join(stateDir, RecordFile)
	data, err := readfile.Text(path, readfile.MaxConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return rec, nil
	} else if err != nil {
		return rec, err
	}
	if err := json.Unmarshal(data, &rec); err != nil {
		return rec, fmt.Errorf("%s is damaged: %w; delete it and run bootstrap again with all its flags", path, err)
	}
	if rec.Format > recordFormat {
		return rec, fmt.Errorf("%s has format %d, from a later release; upgrade healthcert", path, rec.Format)
	}
	return rec, nil
}

func (rec record) save(stateDir string, r *report) error {
	rec.Format = recordFormat
	data, err := json.MarshalIndent(rec, "", "  ")
	c := change{filepath.Join(stateDir, RecordFile), atomicfile.Public(RecordFile, append(data, '\n'))}
	if err != nil || r.dryRun || c.isDone() {
		return err
	}
	return c.write()
}
