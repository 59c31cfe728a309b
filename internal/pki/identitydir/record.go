package identitydir

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

const recordFile = "status.json"

// A Record is an identity's history of failures. It is on disk so that status,
// and a renewer run by a timer, can report the failures of earlier processes.
type Record struct {
	Format int `json:"format"`
	// LastError is empty once a renewal attempt has succeeded.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Failures counts every failed renewal attempt.
	Failures uint64 `json:"failures"`
}

// Record returns the history, which is empty if it is missing or damaged.
func (d Dir) Record() Record {
	var r Record
	if err := readJSON(filepath.Join(d.Path, recordFile), &r); err != nil {
		return Record{}
	}
	return r
}

// SetRecord replaces the history.
func (d Dir) SetRecord(r Record) error {
	if !atomicdir.InUse(d.Path) {
		return fmt.Errorf("%s is not an identity directory", d.Path)
	}
	if err := readJSON(filepath.Join(d.Path, recordFile), new(Record)); errors.Is(err, ErrLaterFormat) {
		return err
	}
	r.Format = format
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Write(d.Path, atomicfile.Public(recordFile, append(data, '\n')))
}
