package node

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
)

// Leftovers are what outlasts a command, each as a step for the operator.
// Where it is safe to remove the thing, the step ends with the command that does.
type Leftovers struct {
	// Token is the heartbeat's token, in Consul and in its file. It must stay until our checks have left Consul.
	Token []string
	Other []string
}

// findLeftovers reads what a purge will leave, and which delegate a set-up will replace. It changes nothing.
func findLeftovers(ctx context.Context, p Plan) Leftovers {
	s := p.Spec
	wasSetUp := s.Stored.Exists() || s.Stored.Config != nil
	switch {
	case p.replacesDelegate():
		return Leftovers{Other: delegateSteps(p, "The old delegate")}
	case s.Goal != Purge || !wasSetUp:
		return Leftovers{}
	}
	files := &leftFiles{Plan: p}
	if s.Stored.IsByHand() {
		paths := append([]string{s.ConfigPath}, filesNamedIn(s.Stored.Config)...)
		return Leftovers{Other: files.kept("Set-up did not write this config, so it stays, with its files", paths...)}
	}
	tokenFile := files.removable("Remove the file with the heartbeat's token", s.ConsulTokenFile)
	return Leftovers{append(tokenSteps(ctx, p), tokenFile...), slices.Concat(
		delegateSteps(p, "The delegate"), loginSteps(p), allowSteps(p), firstBootSteps(ctx, p), files.steps(),
	)}
}

func (p Plan) replacesDelegate() bool {
	old, next := p.Facts.Have.Signer, p.Want.Signer
	return p.Spec.Goal.SetsUp() && old.Key != nil && !pemfile.SameCertificates(old.Chain, next.Chain)
}

// delegateSteps says how to revoke the installed delegate, unless no gate would accept it anyway.
func delegateSteps(p Plan, subject string) []string {
	signer := p.Facts.Have.Signer
	if signer.Key == nil || delegate.IsNodeCA(signer.Leaf()) || time.Now().After(signer.Leaf().NotAfter) {
		return nil
	}
	store, _ := revocation.ReadStore(filepath.Join(p.Spec.StateDir, revocation.StoreDir)) // what can be read counts
	if store.Check(signer.Chain) != nil {
		return nil
	}
	cert := signer.Leaf()
	scope := strings.Join(cert.PermittedURIDomains, " and ")
	if !revocation.ServesOneNode(cert) {
		scope = "every node of " + strings.TrimPrefix(scope, ".")
	}
	return []string{fmt.Sprintf("%s, for %s, is valid until %s. Once no host uses it, revoke it where the agent CA's "+
		"key lives, and publish the CRL: healthcert revoke --ca-cert FILE --ca-key FILE --crl FILE --serial %s",
		subject, scope, cert.NotAfter.UTC().Format(time.DateOnly), revocation.SerialOf(cert))}
}

// tokenSteps says how to delete the heartbeat's token, unless Consul says that it has no such token.
func tokenSteps(ctx context.Context, p Plan) []string {
	file := p.Spec.ConsulTokenFile
	if _, err := (consul.Options{TokenFile: file}).CurrentToken(); file == "" || err != nil {
		return nil
	}
	var id string
	var err error
	if way := p.Facts.Consul.Heartbeat; way.TokenFile != "" && p.Facts.Consul.Answers() {
		err = way.Use(func(client *consul.Client) (err error) {
			id, err = client.AccessorID(ctx)
			return err
		})
	}
	hasACLsOff := consul.StatusOf(err) == http.StatusUnauthorized
	switch {
	case hasACLsOff || consul.IsUnknownToken(err):
		return nil
	case id == "":
		return []string{"The heartbeat's token may still be valid in Consul. Unless other nodes share it, " +
			`give "consul acl token delete -id" the AccessorID that this prints: ` +
			render.Shell("consul", "acl", "token", "read", "-self", "-token-file", file) + " | grep AccessorID"}
	}
	return []string{"The heartbeat's token is still valid in Consul. Unless other nodes share it, delete it: " +
		render.Shell("consul", "acl", "token", "delete", "-id", id)}
}

// loginSteps names the login with which the node got its identities from Vault or step-ca.
func loginSteps(p Plan) []string {
	const advice = "Unless other hosts share it, remove it there"
	switch issuer := p.Facts.Issuer.Remote; {
	case issuer.Vault != nil:
		return []string{fmt.Sprintf("Vault still takes this host's %s login. %s", issuer.Vault.Auth.Method, advice)}
	case issuer.StepCA != nil:
		return []string{fmt.Sprintf("step-ca still has the provisioner %q. %s", issuer.StepCA.Provisioner, advice)}
	}
	return nil
}

// allowSteps undoes the step with which set-up had other nodes admit this host.
func allowSteps(p Plan) []string {
	s := p.Spec
	asksOtherGates := slices.ContainsFunc(s.Stored.Checkers, s.asksOtherGates)
	if !asksOtherGates || s.Stored.Config == nil {
		return nil
	}
	return []string{"Unless another host has the name " + s.Stored.Config.Node +
		", take it out of --allow on the nodes whose gates this host asked"}
}

func firstBootSteps(ctx context.Context, p Plan) []string {
	isDue := p.Spec.IsUnitConfig && isMissing(firstBootMark(p.Spec))
	if !isDue || !p.Systemd.Installed || !p.Systemd.IsEnabled(ctx, FirstBootUnit) {
		return nil
	}
	return []string{"First boot is enabled, and will set this host up again. Unless this is an image, turn it off: " +
		"systemctl disable --now " + string(FirstBootUnit)}
}

// firstBootMark returns where first boot notes that it is done. The packaged unit ignores --state-dir in that.
func firstBootMark(s Spec) string {
	if s.ConfigPath == config.DefaultPath {
		return filepath.Join(config.DefaultStateDir, firstBootDone)
	}
	return filepath.Join(s.StateDir, firstBootDone)
}

// leftFiles names each file that a purge leaves, once.
type leftFiles struct {
	Plan
	named []string
}

func (l *leftFiles) steps() []string {
	s := l.Spec
	inState := func(name string) string { return filepath.Join(s.StateDir, name) }
	c := s.Stored.Config
	if c == nil {
		c = &config.Config{}
		c.Gate.DenyFile = inState(gateconfig.DefaultDenyFile)
	}
	if c.HasAgent() {
		l.take(c.Agent.CAFile, c.Agent.CertFile, c.Agent.KeyFile) // these are Nomad's
	}
	var sourceKey, caKey string
	if s.Stored.DelegateFrom != "" {
		sourceKey = filepath.Join(s.Stored.DelegateFrom, delegate.KeyFile)
	}
	if c.Issuer.Local != nil {
		caKey = c.Issuer.Local.KeyFile
	}
	return slices.Concat(
		l.kept("These stay until Nomad has restarted and you purge again", l.Want.StandIn.Path, l.keptRecord()),
		l.removable("The directory that --delegate named still holds a key. Remove it", sourceKey),
		l.kept("The issuer's key is yours, and stays", caKey),
		l.removable("What was revoked stays revoked here. If this host will never be set up again, remove the lists",
			c.Gate.DenyFile, c.Gate.DenyFile+".lock", inState(revocation.StoreDir)),
		l.removable("First boot will not run here, or on a clone, until you remove its mark", firstBootMark(s)),
		l.removable("Remove the renewer's last metrics, which nothing updates now", c.Renew.MetricsTextfile),
		l.removable("Your own files beside the config stay. If nothing else needs them", l.filesBesideConfig()...),
		l.removable("The issuer's files stay. If nothing else needs them", l.issuerFiles()...),
		l.kept("These are yours, and other programs may need them",
			slices.Concat(filesNamedIn(c), entriesOf(s.StateDir))...),
	)
}

// keptRecord returns the record's path if the purge leaves the record, and otherwise "".
func (l *leftFiles) keptRecord() string {
	if !l.Want.Record.Exists() {
		return ""
	}
	return recordPath(l.Spec.StateDir)
}

// removable returns a step with the command that removes those of the paths that are left.
func (l *leftFiles) removable(sentence string, paths ...string) []string {
	left := l.take(paths...)
	if len(left) == 0 {
		return nil
	}
	command := []string{"rm"}
	if slices.ContainsFunc(left, func(path string) bool { return len(entriesOf(path)) > 0 || isEmptyDir(path) }) {
		command = append(command, "-r")
	}
	return []string{sentence + ": " + render.Shell(append(command, left...)...)}
}

// kept returns a step that only names those of the paths that are left.
func (l *leftFiles) kept(sentence string, paths ...string) []string {
	left := l.take(paths...)
	if len(left) == 0 {
		return nil
	}
	return []string{sentence + ": " + render.Shell(left...)}
}

// take returns those of the paths that exist, that the purge leaves, and that no step has named yet.
func (l *leftFiles) take(paths ...string) (left []string) {
	for _, path := range paths {
		if filepath.IsAbs(path) && !isMissing(path) && !l.removes(path) && !slices.Contains(l.named, path) {
			left = append(left, path)
			l.named = append(l.named, path)
		}
	}
	return left
}

// removes reports whether a path is gone after the plan.
func (p Plan) removes(path string) bool {
	return path == lockPath(p.Spec.ConfigPath) || slices.ContainsFunc(p.Changes, func(c Change) bool {
		switch {
		case c.Action == Erase: // a directory elsewhere only loses our files
			isWithin := strings.HasPrefix(path+"/", c.Target+"/")
			return isWithin && p.Spec.ownsDir(c.Target)
		case c.Action == Remove || c.Action == RemoveStandIn || (c.Action == SaveRecord && c.Text == nil):
			halfWritten := filepath.Join(filepath.Dir(c.Target), "."+filepath.Base(c.Target))
			return path == c.Target || strings.HasPrefix(path, halfWritten)
		}
		return false
	})
}

// issuerFiles returns what is in the directory for the issuer's secrets. The
// directory itself is the package's, so no step names it, unless an identity has used it too.
func (l *leftFiles) issuerFiles() []string {
	dir := l.Spec.SecretsDir()
	if l.does(Erase, dir) {
		return nil
	}
	l.take(dir)
	return entriesOf(dir)
}

// filesBesideConfig returns the files under the package's config directory. Any other directory is not ours to list.
func (l *leftFiles) filesBesideConfig() (paths []string) {
	if !l.Spec.IsUnitConfig {
		return nil
	}
	_ = filepath.WalkDir(filepath.Dir(l.Spec.ConfigPath)+"/", func(path string, entry fs.DirEntry, err error) error {
		if path == l.Spec.StateDir {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() { // what cannot be read is left out
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// filesNamedIn returns the paths that a config names, apart from the agent's own certificate and key. Some may be "".
func filesNamedIn(c *config.Config) []string {
	paths := append(c.Issuer.Files(), c.Agent.CAFile, c.IdentityCAFile, c.Revocation.SignerFile)
	if c.Issuer.Vault != nil {
		paths = append(paths, c.Issuer.Vault.Auth.SecretIDFile) // Files leaves out a wrapped one
	}
	for _, source := range c.Revocation.Sources {
		if !source.IsURL() {
			paths = append(paths, string(source))
		}
	}
	for _, id := range c.Identities {
		paths = append(paths, id.Dir)
	}
	return paths
}

func entriesOf(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // a missing directory has none
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}
