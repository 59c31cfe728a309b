// Package config reads the one file that healthcert and healthgate share, in
// HCL or JSON. It opens none of the files that the config names, and imports no
// CA client.
package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/policy"
)

// The defaults.
const (
	DefaultPath         = "/etc/healthcert/healthcert.hcl"
	DefaultStateDir     = "/var/lib/healthcert"
	DefaultGateListen   = "127.0.0.1:4649"
	DefaultAgentTimeout = 6 * time.Second
	DefaultTTL          = 7 * 24 * time.Hour

	// PathVariable is the environment variable that overrides DefaultPath.
	PathVariable = "HEALTHCERT_CONFIG"
	// MaxAgentTimeout bounds agent.timeout, and with it how long the gate holds a request.
	MaxAgentTimeout = time.Minute
)

// A Config is a whole file, with defaults filled in and every path absolute.
type Config struct {
	Path       string
	Node       string
	StateDir   string
	Agent      Agent
	Issuer     Issuer
	Identities []Identity
	Gate       Gate
	Renew      Renew
}

// Agent is the Nomad agent. A host that has none sets only Region and CAFile.
type Agent struct {
	Address  string
	Region   string
	CAFile   string
	CertFile string
	KeyFile  string
	Timeout  time.Duration
}

// An Identity is one certificate to keep.
type Identity struct {
	Label          string
	Profile        policy.Profile
	Dir            string
	Group          string
	OnRenew        []string
	OnRenewTimeout time.Duration // zero for the renewer's default
	ReuseKey       bool
}

// Gate is healthgate's part. CertFile and KeyFile default to the agent's.
type Gate struct {
	Listen        Address
	SocketGroup   string
	DenyFile      string
	MetricsListen string
	CertFile      string
	KeyFile       string
	// Allowed holds this file's identities and those of the allow blocks.
	Allowed []policy.Name
}

// Renew is the renewer's part.
type Renew struct {
	MetricsListen   string
	MetricsTextfile string
}

// An Error is a fault in the config file, which the programs answer with exit code 2.
type Error struct{ Err error }

func (e *Error) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an Error about the file as a whole.
func (c *Config) Errorf(format string, args ...any) error {
	return &Error{fmt.Errorf("%s: %w", c.Path, fmt.Errorf(format, args...))}
}

// Load reads the file at path.
func Load(path string) (*Config, error) {
	data, err := readfile.Text(path, readfile.MaxConfig)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf(`%w; run "healthcert bootstrap", or name the file with --config`, err)
	}
	if err == nil {
		err = checkWriters(path)
	}
	if err != nil {
		return nil, &Error{err}
	}
	return Parse(path, data)
}

// checkWriters refuses a file that another user can change, since on_renew runs commands.
func checkWriters(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	const why = "and a config can run commands"
	if mode := info.Mode().Perm(); mode&0o022 != 0 {
		return fmt.Errorf(`%s can be written by other users (mode %04o), %s; fix it with "chmod go-w"`, path, mode, why)
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf(`%s can be written by its owner, user ID %d, %s; give it to root with "chown"`, path, stat.Uid, why)
	}
	return nil
}

// Select returns the identities with the given labels, or all of them for none.
func (c *Config) Select(labels ...string) ([]Identity, error) {
	if len(c.Identities) == 0 {
		return nil, c.Errorf(`there is no identity; add a block such as identity "consul" { role = "health" }`)
	}
	if len(labels) == 0 {
		return c.Identities, nil
	}
	var known []string
	var chosen []Identity
	for _, id := range c.Identities {
		known = append(known, id.Label)
		if slices.Contains(labels, id.Label) {
			chosen = append(chosen, id)
		}
	}
	for _, label := range labels {
		if !slices.Contains(known, label) {
			return nil, c.Errorf("there is no identity %q; choose from %s", label, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// An Address is where the gate listens: TCP, or a unix socket.
type Address struct{ Network, Addr string }

// ParseAddress reads HOST:PORT or unix:///PATH.
func ParseAddress(s string) (Address, error) {
	path, isSocket := strings.CutPrefix(s, "unix://")
	if !isSocket {
		return Address{"tcp", s}, checkHostPort(s)
	}
	const longest = 103 // sun_path on macOS; Linux allows 107
	if !filepath.IsAbs(path) || len(path) > longest {
		return Address{}, fmt.Errorf("%q needs an absolute path of at most %d bytes, as in unix:///run/healthgate/gate.sock", s, longest)
	}
	return Address{"unix", path}, nil
}

// IsSocket reports whether the address is a unix socket.
func (a Address) IsSocket() bool { return a.Network == "unix" }

// String returns the address as the config spells it.
func (a Address) String() string {
	if a.IsSocket() {
		return "unix://" + a.Addr
	}
	return a.Addr
}

// Local returns where a client on this machine reaches the listener: loopback
// in place of "every interface".
func (a Address) Local() Address {
	host, port, err := net.SplitHostPort(a.Addr)
	switch ip := net.ParseIP(host); {
	case a.IsSocket() || err != nil:
	case host == "" || ip.IsUnspecified():
		// Go binds both families for "::" too, and IPv4 loopback is never turned off.
		a.Addr = net.JoinHostPort("127.0.0.1", port)
	}
	return a
}
