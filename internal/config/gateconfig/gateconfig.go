// Package gateconfig reads the part of the config file that healthgate needs. It
// skips the renewer's settings, so no mistake in those can stop the gate.
package gateconfig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// The defaults and limits.
const (
	DefaultPath         = "/etc/healthcert/healthcert.hcl"
	PathVariable        = "HEALTHCERT_CONFIG" // in the environment, it overrides DefaultPath
	DefaultStateDir     = "/var/lib/healthcert"
	DefaultDenyFile     = "denied" // in the state directory
	DefaultPort         = 4649     // the one in DefaultListen
	DefaultListen       = "127.0.0.1:4649"
	DefaultAgentTimeout = 6 * time.Second
	MaxAgentTimeout     = time.Minute
)

// Settings have their defaults filled in, and every path absolute.
type Settings struct {
	Path     string
	Node     string
	StateDir string
	// IdentityCAFile, if set, holds CAs that may sign identities besides the agent CA. They never vouch for an agent.
	IdentityCAFile string
	// NodeCAFile, if set, holds the CA that signs this node's own identities. The gate trusts it like IdentityCAFile.
	NodeCAFile string
	// HasRevocationBlock is true if the node fetches CRLs. The gate obeys what is stored in any case.
	HasRevocationBlock bool
	Agent              Agent
	Gate               Gate
}

// HasAgent is false on a host that only asks the gates of others, such as a load balancer.
func (c *Settings) HasAgent() bool { return c.Agent.CertFile != "" }

// HasGate is false on a host where no gate can run, since it has no certificate to serve.
func (c *Settings) HasGate() bool { return c.Gate.CertFile != "" }

// StoreDir returns the directory that holds the entries of CRLs.
func (c *Settings) StoreDir() string { return filepath.Join(c.StateDir, revocation.StoreDir) }

// Agent is the Nomad agent. A host that has none sets only Region and CAFile.
type Agent struct {
	Address  network.HostPort
	Region   nomad.Region
	CAFile   string
	CertFile string
	KeyFile  string
	Timeout  time.Duration
	// ServerName, if set, is the name in the agent's certificate.
	ServerName string
	// The gate offers no older TLS version than the agent, and no other TLS 1.2 suites.
	TLSMinVersion   uint16
	TLSCipherSuites []uint16
}

// Names returns the names of which the agent's certificate must have one.
func (a Agent) Names() []string {
	if a.ServerName != "" {
		return []string{a.ServerName}
	}
	return a.Region.AgentNames()
}

// Gate is healthgate's part. CertFile and KeyFile default to the agent's.
type Gate struct {
	Listen        network.Address
	SocketGroup   string
	DenyFile      string
	MetricsListen network.HostPort
	CertFile      string
	KeyFile       string
	// Allowed holds this file's identities and those of the allow blocks.
	Allowed []policy.Name
}

// Errorf returns an error about the file as a whole.
func (c *Settings) Errorf(format string, args ...any) error {
	return &hclfile.Error{Err: fmt.Errorf("%s: %w", c.Path, fmt.Errorf(format, args...))}
}

// Load reads the file at path.
func Load(path string) (*Settings, error) {
	root, err := parse(path)
	if err != nil {
		return nil, err
	}
	settings := Read(root, func(identity *hclfile.Block, _ policy.Name) { identity.Skip() })
	revocationBlocks := root.Blocks("revocation")
	settings.HasRevocationBlock = len(revocationBlocks) > 0
	forOtherPrograms := slices.Concat(revocationBlocks,
		root.Blocks("issuer", "kind"), root.Blocks("renew"), root.Blocks("heartbeat"), root.Blocks("jwks"))
	for _, b := range forOtherPrograms {
		b.Skip()
	}
	return &settings, root.Finish()
}

// OwnKeyPaths returns the files and directories in which the config at path keeps healthcert's own keys: the
// state directory, the identities, and a local issuer's key. It ignores mistakes, as Load does in these blocks.
func OwnKeyPaths(path string) ([]string, error) {
	root, err := parse(path)
	if err != nil {
		return nil, err
	}
	stateDir := root.Path("state_dir", DefaultStateDir)
	paths := []string{stateDir}
	for _, identity := range root.Blocks("identity", "name") {
		paths = append(paths, identity.Path("dir", filepath.Join(stateDir, identity.Label())))
	}
	for _, issuer := range root.Blocks("issuer", "kind") {
		if issuer.Label() == "local" { // Vault's login may use the agent's key
			paths = append(paths, issuer.Path("key_file", ""))
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" }), nil
}

func parse(path string) (*hclfile.Block, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return hclfile.Parse(path, data)
}

// ReadFile returns the config's text. It refuses a file that another user can
// change, since on_renew runs commands.
func ReadFile(path string) ([]byte, error) {
	data, err := readfile.Text(path, readfile.MaxConfig)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf(`%w; run "healthcert up" or "healthcert bootstrap", or name the file with --config`, err)
	} else if err == nil {
		err = checkWriters(path)
	}
	if err != nil {
		return nil, &hclfile.Error{Err: err}
	}
	return data, nil
}

func checkWriters(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	const why = "and a config can run commands"
	const groupOrOthersMayWrite = 0o022
	if mode := info.Mode().Perm(); mode&groupOrOthersMayWrite != 0 {
		return fmt.Errorf(`%s can be written by other users (mode %04o), %s; fix it with "chmod go-w"`, path, mode, why)
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf(`%s can be written by its owner, user ID %d, %s; give it to root with "chown"`, path, stat.Uid, why)
	}
	return nil
}
