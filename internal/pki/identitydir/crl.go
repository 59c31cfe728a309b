package identitydir

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// CRLFile says which CRLs the node has stored. The renewer writes it beside each identity, because the
// heartbeat reports it to Consul and knows no other directory. Its first line is CRLs.Numbers, and
// each further line has a signer and its Arrivals.
const CRLFile = "crl-number"

// NoCurrentCRL stands in CRLs.Numbers on a node whose sources have only the CRLs of former signers.
const NoCurrentCRL = "none"

// CRLs describes the CRLs that a node has stored.
type CRLs struct {
	// Numbers holds the number of each source's CRL, with commas between, or NoCurrentCRL.
	Numbers  string
	BySigner map[revocation.KeyID]revocation.Arrivals
}

// CRLs returns what the renewer last noted. That decides no admission, so a file that cannot be read counts as none.
func (d Dir) CRLs() CRLs {
	text, _ := readfile.Text(filepath.Join(d.Path, CRLFile), readfile.MaxConfig)
	numbers, rest, _ := strings.Cut(string(text), "\n")
	c := CRLs{Numbers: numbers, BySigner: map[revocation.KeyID]revocation.Arrivals{}}
	for line := range strings.Lines(rest) {
		signer, arrivals, _ := strings.Cut(strings.TrimSpace(line), " ")
		c.BySigner[revocation.KeyID(signer)] = revocation.ParseArrivals(arrivals)
	}
	return c
}

func (c CRLs) String() string {
	text := c.Numbers
	for _, signer := range slices.Sorted(maps.Keys(c.BySigner)) {
		text += fmt.Sprintf("\n%s %s", signer, c.BySigner[signer])
	}
	return text
}

// NoteCRLs records the sources' numbers, and each signer's newest full CRL.
// It does nothing until the directory holds an identity.
func (d Dir) NoteCRLs(numbers string, newest map[revocation.KeyID]revocation.Edition) error {
	// The loop that fetches CRLs calls this, and must go on if the directory is on a hung mount.
	_, err := stall.Call(CRLFile+" "+d.Path, stall.Patience, func() (struct{}, error) {
		return struct{}{}, d.noteCRLs(numbers, newest)
	})
	return err
}

func (d Dir) noteCRLs(numbers string, newest map[revocation.KeyID]revocation.Edition) error {
	before := d.CRLs()
	after := CRLs{Numbers: numbers, BySigner: map[revocation.KeyID]revocation.Arrivals{}}
	for signer, edition := range newest {
		after.BySigner[signer] = before.BySigner[signer].With(edition, time.Now())
	}
	text := after.String()
	if text == before.String() || !atomicdir.InUse(d.Path) {
		return nil
	}
	if text != "" {
		return atomicfile.Write(d.Path, atomicfile.Public(CRLFile, []byte(text)))
	}
	if err := os.Remove(filepath.Join(d.Path, CRLFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
