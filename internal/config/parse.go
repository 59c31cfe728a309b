package config

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/policy"
)

// minTTL is short enough for a test to watch real rotations.
const minTTL = 5 * time.Second

// maxIdentities is far above real use. Each identity is compared with every other, and has a loop of its own.
const maxIdentities = 1000

// DelegateDir is the directory under state_dir in which bootstrap keeps the delegate.
const DelegateDir = "delegate"

// SecretsDir is the directory under state_dir in which the operator keeps the issuer's secrets.
const SecretsDir = "secrets"

var identityLabel = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// Parse reads data as if it were the file at path.
func Parse(path string, data []byte) (*Config, error) {
	root, err := hclfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	c := &Config{Issuer: readIssuer(root)}
	var blocks []*hclfile.Block
	var names []policy.Name
	c.Settings = gateconfig.Read(root, func(b *hclfile.Block, name policy.Name) {
		blocks = append(blocks, b)
		names = append(names, name)
	})
	c.Revocation = readRevocation(root)
	c.HasRevocationBlock = c.Revocation.Sources != nil
	renew := root.BlockOrEmpty("renew")
	c.Renew.MetricsListen = renew.HostPort("metrics_listen")
	c.Renew.MetricsTextfile = renew.Path("metrics_textfile", "")
	c.Heartbeat.MetricsListen = root.BlockOrEmpty("heartbeat").HostPort("metrics_listen")
	c.JWKS.MetricsListen = root.BlockOrEmpty("jwks").HostPort("metrics_listen")
	if len(blocks) > maxIdentities {
		return nil, c.Errorf("it has %d identity blocks, and the limit is %d; to admit other hosts, use an allow block",
			len(blocks), maxIdentities)
	}
	for i, b := range blocks {
		c.readIdentity(b, names[i])
	}
	for i, b := range blocks { // once every path in the file is known
		c.checkDir(b, c.Identities[i])
	}
	if err := root.Finish(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) readIdentity(b *hclfile.Block, name policy.Name) {
	id := Identity{
		Label:          b.Label(),
		Profile:        policy.Profile{Name: name, TTL: b.Duration("ttl", DefaultTTL)},
		Group:          b.Text("group", ""),
		OnRenew:        b.List("on_renew"),
		OnRenewTimeout: b.Duration("on_renew_timeout", 0),
		ReuseKey:       b.Flag("reuse_key"),
	}
	id.Dir = b.Path("dir", filepath.Join(c.StateDir, id.Label))
	if !identityLabel.MatchString(id.Label) {
		b.Fail("", `identity name %q must start with a letter or digit, and hold only those, "-", "_" and "."`, id.Label)
	}
	if id.Profile.TTL < minTTL {
		b.Fail("ttl", "ttl must be at least %s", minTTL)
	}
	if len(id.OnRenew) > 0 && id.OnRenew[0] == "" {
		b.Fail("on_renew", "on_renew must start with a program")
	} else if len(id.OnRenew) > 0 && strings.Contains(id.OnRenew[0], "/") {
		id.OnRenew[0] = b.Resolve(id.OnRenew[0])
	}
	for _, other := range c.Identities {
		if other.Label == id.Label {
			b.Fail("", "identity %q is declared twice; rename one", id.Label)
		} else if other.Dir == id.Dir {
			b.Fail("dir", "identities %q and %q share the directory %s; give each its own", other.Label, id.Label, id.Dir)
		}
	}
	c.Identities = append(c.Identities, id)
}

// checkDir keeps an identity from being written over a file that the config
// relies on, the delegate's key above all.
func (c *Config) checkDir(b *hclfile.Block, id Identity) {
	if id.Dir == filepath.Join(c.StateDir, DelegateDir) {
		b.Fail("dir", "%s is where the delegate is kept; choose another dir", id.Dir)
		return
	}
	isInDir := func(path string) bool { return filepath.Dir(path) == id.Dir }
	if id.Dir == filepath.Join(c.StateDir, SecretsDir) && slices.ContainsFunc(b.Paths(), isInDir) {
		b.Fail("dir", "%s is where the issuer's secrets are kept; choose another dir", id.Dir)
		return
	}
	for _, path := range b.Paths() {
		if isInDir(path) && filepath.Ext(path) == ".pem" {
			b.Fail("dir", "%s also holds %s, which issuing could replace; give the identity a directory of its own",
				id.Dir, filepath.Base(path))
			return
		}
	}
}
