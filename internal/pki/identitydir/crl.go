package identitydir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// CRLNumberFile says which CRLs the node has stored. The renewer writes it beside each
// identity, because the heartbeat reports it to Consul and knows no other directory.
const CRLNumberFile = "crl-number"

// CRLNumber returns the numbers of the node's CRLs, with commas between, or "" if it has none.
func (d Dir) CRLNumber() string {
	const longest = 512 // Consul's limit for a value in a service's Meta
	// The number is only ever shown, so a file that cannot be read counts as none.
	text, _ := readfile.Bytes(filepath.Join(d.Path, CRLNumberFile), longest)
	return string(text)
}

// SetCRLNumber changes what CRLNumber returns. It does nothing until the directory holds an identity.
func (d Dir) SetCRLNumber(number string) error {
	// The loop that fetches CRLs calls this, and must go on if the directory is on a hung mount.
	_, err := stall.Call("crl-number "+d.Path, stall.Patience, func() (struct{}, error) {
		return struct{}{}, d.setCRLNumber(number)
	})
	return err
}

func (d Dir) setCRLNumber(number string) error {
	if number == d.CRLNumber() || !atomicdir.InUse(d.Path) {
		return nil
	}
	if number != "" {
		return atomicfile.Write(d.Path, atomicfile.Public(CRLNumberFile, []byte(number)))
	}
	if err := os.Remove(filepath.Join(d.Path, CRLNumberFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
