package node

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/test/rig"
)

// files returns the node's files, apart from Nomad's.
func (n *testNode) files(t *testing.T) (paths []string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Dir(path) != n.path("nomad.d") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// purge purges the node, and returns the steps. They must be those of a dry run, name
// every file that is left or a directory above it, and name no path that is gone.
func (n *testNode) purge(t *testing.T) []string {
	t.Helper()
	dry := n.later(Purge)
	dry.DryRun = true
	promised, steps := n.mustRun(t, dry).Steps, n.mustRun(t, n.later(Purge)).Steps
	rig.Equal(t, strings.Join(steps, "\n"), strings.Join(promised, "\n"))
	rig.Contains(t, n.output.String(), steps...)

	var named []string
	for _, step := range steps {
		if _, words, hasPaths := strings.Cut(step, ": "); hasPaths && strings.Contains(words, n.dir) {
			printed := rig.Command("/bin/sh", "-c", `printf '%s\n' `+strings.TrimSuffix(words, " | grep AccessorID")).Must(t)
			named = append(named, slices.DeleteFunc(strings.Split(printed, "\n"), filepath.IsLocal)...)
		}
	}
	for _, path := range without(named, "") {
		if isMissing(path) {
			t.Errorf("%s is gone, and is named in %q", path, steps)
		}
	}
	for _, path := range n.files(t) {
		if !slices.Contains(named, path) && !slices.Contains(named, filepath.Dir(path)) {
			t.Errorf("%s is left, and is not named in %q", path, steps)
		}
	}
	return steps
}

// runRemovals runs every rm command of the steps.
func runRemovals(t *testing.T, steps []string) {
	t.Helper()
	for _, step := range steps {
		if _, paths, removes := strings.Cut(step, ": rm "); removes {
			rig.Command("/bin/sh", "-c", "/bin/rm "+paths).Must(t)
		}
	}
}

func TestAPurgeThatLeavesNothingNamesNothing(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r := n.first(FirstBoot, render.HTTP)
	r.Issuer = IssuerFlags{NodeCA: true}
	n.mustRun(t, r)
	rig.Write(t, n.path("etc/.relay.env1234567890"), "half written")
	rig.Must(t, os.Mkdir(n.path("state/secrets"), 0o700)) // as the package does
	rig.Equal(t, fmt.Sprint(n.purge(t)), "[]")
}

func TestAPurgeNamesEachFileThatItLeaves(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	given := n.ca.Delegate(t, "web-1")
	r := n.first(FirstBoot, render.HTTP)
	r.Issuer = IssuerFlags{Delegate: n.path("it's $here")}
	rig.Must(t, delegate.Save(r.Issuer.Delegate, given.Pair))
	r.ConsulTokenFile = rig.Write(t, n.path("state/consul-token"), "the-secret")
	r.IdentityCA = rig.Write(t, n.path("pki/identity-ca.pem"), rig.Read(t, n.ca.CertFile))
	n.mustRun(t, r)

	metrics := rig.Write(t, n.path("metrics/healthcert.prom"), "")
	rig.Write(t, n.UnitConfig, rig.Read(t, n.UnitConfig)+fmt.Sprintf("renew {\n metrics_textfile = %q\n}\n", metrics))
	rig.Must(t, revocation.Deny(t.Context(), n.config(t).Gate.DenyFile, revocation.Entry{Serial: "0badc0de"}))
	for _, name := range []string{"state/.crl/a", "state/first-boot-done", "state/notes", "state/secrets/a b", "etc/secrets/a b", "etc/issuer.env"} {
		rig.Write(t, n.path(name), "")
	}
	rig.Must(t, os.Remove(filepath.Join(r.Issuer.Delegate, delegate.CertFile)))

	steps := n.purge(t)
	rig.Contains(t, fmt.Sprint(steps), "--serial "+string(revocation.SerialOf(given.Leaf())), "may still be valid in Consul")
	rig.Lacks(t, n.output.String(), "the-secret")
	runRemovals(t, steps)
	rig.Equal(t, fmt.Sprint(n.files(t)), fmt.Sprint([]string{r.IdentityCA, n.path("state/notes")}))
}

func TestAPurgeOfAnIdentityNamedSecretsKeepsTheOperatorsFiles(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r := n.first(FirstBoot, render.HTTP)
	r.Issuer = IssuerFlags{NodeCA: true}
	n.mustRun(t, r)
	rig.Write(t, n.UnitConfig, rig.Read(t, n.UnitConfig)+"identity \"secrets\" {}\n")
	identities, err := renewer.New(n.config(t), n.Log)
	rig.Must(t, err)
	_, err = identities.Once(t.Context())
	rig.Must(t, err)
	secret := rig.Write(t, n.path("state/secrets/secret-id"), "a")
	rig.Contains(t, fmt.Sprint(n.files(t)), n.path("state/secrets/key.pem"))

	n.purge(t)
	rig.Equal(t, fmt.Sprint(n.files(t)), fmt.Sprint([]string{secret}))
}

func TestAPurgeOffersToRemoveNoKeyThatOthersMayNeed(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	nomadsCA := rig.Write(t, n.path("etc/nomad-ca.pem"), rig.Read(t, n.ca.CertFile))
	rig.Edit(t, n.path("nomad.d/nomad.hcl"), n.ca.CertFile, nomadsCA)
	caKey := rig.Write(t, n.path("etc/ca-key.pem"), rig.Read(t, n.ca.KeyFile))
	r := n.first(FirstBoot, render.HTTP)
	block := fmt.Sprintf("issuer \"local\" {\n cert_file = %q\n key_file = %q\n}\n", nomadsCA, caKey)
	r.Issuer = IssuerFlags{ConfigFile: rig.Write(t, n.path("etc/issuer.hcl"), block)}
	n.mustRun(t, r)

	steps := n.mustRun(t, n.later(Purge)).Steps
	rig.Contains(t, fmt.Sprint(steps), caKey)
	runRemovals(t, steps)
	rig.Equal(t, fmt.Sprint(n.files(t)), fmt.Sprint([]string{caKey, nomadsCA}))
}

func TestAPurgeNamesTheLoginAndItsFiles(t *testing.T) {
	t.Parallel()
	for want, block := range map[string]string{
		"approle login": `issuer "vault" {
  auth "approle" {
    role_id_file      = "DIR/a"
    secret_id_file    = "DIR/b"
    secret_id_wrapped = true
  }
}`,
		`provisioner "web-1"`: `issuer "step-ca" {
  url           = "https://ca.invalid"
  provisioner   = "web-1"
  ca_file       = "DIR/a"
  password_file = "DIR/b"
}`,
	} {
		n := newTestNode(t)
		r := n.first(FirstBoot, render.HTTP)
		r.Issuer = IssuerFlags{NodeCA: true}
		n.mustRun(t, r)
		local := regexp.MustCompile(`issuer "local" {[^}]*}`).FindString(rig.Read(t, n.UnitConfig))
		rig.Edit(t, n.UnitConfig, local, strings.ReplaceAll(block, "DIR", n.path("login")))
		rig.Write(t, n.path("login/a"), "a")
		rig.Write(t, n.path("login/b"), "b")
		rig.Contains(t, fmt.Sprint(n.purge(t)), want)
	}
}

func TestAPurgeAfterDownStillNamesWhatWasMerged(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HAProxy, render.Prometheus))
	n.mustRun(t, n.later(Down))
	n.units[FirstBootUnit] = UnitState{Enabled: true}
	rig.Lacks(t, n.output.String(), "HAProxy cannot reload")
	rig.Contains(t, fmt.Sprint(n.purge(t)), "from haproxy.cfg", "from prometheus.yml", "disable --now healthcert-bootstrap")
	rig.Contains(t, n.output.String(), "HAProxy cannot reload")
}

func TestAPurgeSaysThatAHandWrittenConfigStays(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HTTP))
	n.mustRun(t, n.later(Down))
	rig.Edit(t, n.UnitConfig, render.Marker, "# mine")
	rig.Must(t, os.Remove(recordPath(n.path("state"))))
	steps := n.mustRun(t, n.later(Purge)).Steps
	rig.Contains(t, fmt.Sprint(steps), n.UnitConfig, n.path("state/consul"), n.path("state/delegate/key.pem"))
	before := n.describe(t)
	runRemovals(t, steps)
	rig.Equal(t, n.describe(t), before)
}

func TestARenamedNodeIsToldThatItNeedsANewDelegate(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(Provision, render.HTTP))
	rig.Edit(t, n.path("nomad.d/nomad.hcl"), "web-1", "web-2")
	n.refuses(t, n.later(Provision), "was web-1 and is now web-2", "delegate --node web-2", "Nothing was written")
	n.mustRun(t, n.first(Provision))
}

func TestSetUpNamesTheDelegateThatItReplaces(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	install := func(flags IssuerFlags) string {
		r := n.first(FirstBoot, render.HTTP)
		r.Issuer = flags
		return fmt.Sprint(n.mustRun(t, r).Steps)
	}
	first := n.ca.Delegate(t, "web-1")
	withFirst := IssuerFlags{Delegate: filepath.Dir(first.CertFile)}
	rig.Lacks(t, install(IssuerFlags{NodeCA: true})+install(withFirst)+install(withFirst), "revoke")
	second := IssuerFlags{Delegate: filepath.Dir(n.ca.Delegate(t, "web-1").CertFile)}
	rig.Contains(t, install(second), "The old delegate", "--serial "+string(revocation.SerialOf(first.Leaf())))
}
