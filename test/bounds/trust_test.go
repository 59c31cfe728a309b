//go:build system

package bounds_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestSystemAHungSourceKeepsNoOtherRootTrusted(t *testing.T) {
	t.Parallel()
	for _, from := range []string{".", "ca.pem"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			newRoot := func() string { return rig.Read(t, rig.NewCA(t).CertFile) }
			onMount, kept, removed := newRoot(), newRoot(), newRoot()
			mount, dir, out := rig.Dir(t), rig.Dir(t), rig.Dir(t)
			hung := rig.Write(t, filepath.Join(dir, "ca.pem"), onMount)
			other := rig.Write(t, filepath.Join(rig.Dir(t), "other.pem"), kept+removed)
			command := rig.Program(t, "healthcert", "trust", "--watch", "--out", out, "--from", filepath.Join(dir, from), "--from", other)
			watcher := onHungMount(t, mount, command).Start(t)
			watcher.Await(t, "the first build", watcher.Logged("roots=3"))

			linkInto(t, mount, hung)
			rig.Write(t, other, kept)
			rig.Within(t, time.Minute, "the root is dropped", watcher.Logged("roots=2"))
			rig.Within(t, time.Minute, "the hang is reported", watcher.Logged("no answer"))
			bundle := rig.Read(t, filepath.Join(out, "ca-bundle.crt"))
			rig.Contains(t, bundle, onMount, kept)
			rig.Lacks(t, bundle, removed)
			stops(t, watcher)
		})
	}
}
