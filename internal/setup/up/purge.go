package up

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// purgeable returns the config, and what healthcert keeps in the state directory. The deny list
// and the CRLs stay, so that what was revoked is still revoked if the node comes up again. So does the
// record while it names a stand-in, which a later Down must find.
func (d *takedown) purgeable() (paths []string) {
	entries, _ := os.ReadDir(d.StateDir) // the record was read from there
	for _, entry := range entries {
		path := filepath.Join(d.StateDir, entry.Name())
		// An identity or the delegate has our link to its key. The operator may keep other things here.
		if slices.Contains([]string{renewer.UnwrapDir, renewer.StateFile, bootstrap.NodeCAFile}, entry.Name()) || atomicdir.Linked(path, identitydir.KeyFile) {
			paths = append(paths, path)
		}
	}
	paths = append(paths, d.ConfigPath)
	if d.record.StandIn == "" {
		paths = append(paths, record.Path(d.StateDir))
	}
	return paths
}
