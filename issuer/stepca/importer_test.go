package stepca_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A module that imports us gets at least the versions in our go.mod.
// smallstep/certificates does not compile with every version of
// go.step.sm/crypto, so the two must be upgraded together.
func TestAnotherModuleCanImportHealthcertAndStepCA(t *testing.T) {
	t.Parallel()
	const module = "github.com/healthcert/healthcert"
	dir := rig.Dir(t)
	rig.Write(t, filepath.Join(dir, "main.go"), rig.Read(t, "testdata/importer/main.go"))
	for _, name := range []string{"go.mod", "go.sum"} {
		rig.Write(t, filepath.Join(dir, name), rig.Read(t, filepath.Join(rig.Root(), name)))
	}
	rig.Command("go", "mod", "edit", "-module=example.com/importer", "-require="+module+"@v0.0.0", "-replace="+module+"="+rig.Root()).In(dir).Must(t)
	rig.Command("go", "build", "-o", "importer", ".").With("CGO_ENABLED=0", "GOWORK=off").In(dir).Must(t)
	rig.Command(filepath.Join(dir, "importer")).Must(t)
}
