package node

import (
	"context"
	"encoding/pem"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

func (n *testNode) pkg() Package { return Package{n.Host, n.path("state")} }

// ran compares the calls of systemctl since it was last called.
func (n *testNode) ran(t *testing.T, want ...string) {
	t.Helper()
	rig.Equal(t, strings.Join(n.commands, "\n"), strings.Join(want, "\n"))
	n.commands = nil
}

func TestAfterInstall(t *testing.T) {
	const users = "healthcert.conf"
	n := newTestNode(t)
	n.failures = map[string]error{"try-restart": errors.New("failed")}
	rig.Must(t, n.pkg().AfterInstall(t.Context()))
	n.ran(t, users, "daemon-reload", "try-restart healthcert", "try-restart healthprobe-heartbeat",
		"try-restart healthgate", "try-restart healthprobe-relay healthprobe-jwks")
	rig.Contains(t, n.output.String(), "a unit did not restart")

	n.Systemd.Running, n.failures = false, map[string]error{users: exec.ErrNotFound}
	rig.Must(t, n.pkg().AfterInstall(t.Context()))
	n.ran(t, users)
	n.failures[users] = errors.New("no free ID")
	rig.Fails(t, n.pkg().AfterInstall(t.Context()), "no free ID")
}

func TestTheGateRestartsOnlyOnceItsCRLsAreMigrated(t *testing.T) {
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HTTP))
	list := pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: n.ca.CRL(t, 1, n.ca.Delegate(t, "lb-1"))})
	rig.Write(t, n.path("state/.crl/a-b.pem"), append(list, pemfile.EncodeCertificates(n.ca.Leaf())...))
	storedAtRestart := -1
	n.Systemd.Run = func(ctx context.Context, program string, args ...string) (string, error) {
		if slices.Contains(args, string(GateUnit)) {
			store, _ := revocation.ReadStore(n.path("state/.crl"))
			storedAtRestart = store.Len()
		}
		return n.systemctl(ctx, program, args...)
	}
	// The config names the state directory. A directory in the lock's place stands for a disk that takes nothing.
	pkg, lock := Package{n.Host, n.path("elsewhere")}, n.path("state/.crl/lock")
	rig.Must(t, os.Mkdir(lock, 0o755))
	rig.Must(t, pkg.AfterInstall(t.Context()))
	rig.Equal(t, storedAtRestart, -1)
	rig.Contains(t, n.output.String(), "the gate stays at the earlier version")

	rig.Must(t, os.Remove(lock))
	rig.Must(t, pkg.AfterInstall(t.Context()))
	rig.Equal(t, storedAtRestart, 1)
}

func TestTheGateOfARetiredCheckerRestartsOnlyIfItObeysCRLs(t *testing.T) {
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HTTP))
	record := rig.Fields{"format": 1, "checker": "consul-script", "drop_in": n.path("nomad.d/zz-healthcert.hcl")}
	rig.Write(t, recordPath(n.path("state")), record.JSON(t))
	n.commands = nil
	pkg := Package{n.Host, n.path("elsewhere")} // the config names the state directory
	rig.Must(t, pkg.AfterInstall(t.Context()))
	n.ran(t, "healthcert.conf", "daemon-reload", "try-restart healthcert", "try-restart healthprobe-jwks")

	rig.Write(t, n.UnitConfig, rig.Read(t, n.UnitConfig)+`revocation { crl = ["fleet.crl"] }`)
	rig.Must(t, pkg.AfterInstall(t.Context()))
	n.ran(t, "healthcert.conf", "daemon-reload", "try-restart healthcert", "try-restart healthgate", "try-restart healthprobe-jwks")
}

func TestBeforeRemoveNeedsTheRecordAndNoConfig(t *testing.T) {
	n := newTestNode(t)
	rig.Write(t, n.UnitConfig, "broken {")
	rig.Fails(t, n.pkg().BeforeRemove(t.Context()), "Not removed")

	n = newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HTTP))
	rig.Write(t, n.UnitConfig, "broken {")
	rig.Write(t, n.path("state/"+firstBootDone), "")
	n.commands = nil
	rig.Must(t, n.pkg().BeforeRemove(t.Context()))
	const disable = "disable --now "
	n.ran(t, disable+"healthcert-bootstrap", disable+"healthprobe-relay", disable+"healthcert", disable+"healthgate",
		"stop healthcert-renew healthgate-keys")
	rig.Lacks(t, n.describe(t), "relay.env", firstBootDone)
}

func TestBeforeRemoveWithASilentConsul(t *testing.T) {
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.Consul))
	rig.Must(t, n.pkg().BeforeRemove(t.Context()))
	rig.Contains(t, n.output.String(), "removing anyway")
	rig.Equal(t, len(n.units), 0)

	// The checks of consul-ttl would run out once Consul is back.
	n.mustRun(t, n.first(FirstBoot))
	record := rig.Fields{"format": 1, "checker": "consul-ttl", "nomad_config": []string{n.path("nomad.d")}}
	rig.Write(t, recordPath(n.path("state")), record.JSON(t))
	rig.Fails(t, n.pkg().BeforeRemove(t.Context()), "systemctl stop healthprobe-heartbeat", "Not removed")
	delete(n.units, HeartbeatUnit)
	rig.Must(t, n.pkg().BeforeRemove(t.Context()))
}
