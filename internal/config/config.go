// Package config is healthcert's view of the config file: every block, in HCL or
// JSON. The part that healthgate shares is in gateconfig. Neither opens the files
// that the config names.
package config

import (
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
)

// The defaults.
const (
	DefaultPath       = gateconfig.DefaultPath
	PathVariable      = gateconfig.PathVariable
	DefaultStateDir   = gateconfig.DefaultStateDir
	DefaultGateListen = gateconfig.DefaultListen
	DefaultTTL        = 7 * 24 * time.Hour
)

// An Error is a fault in the config file, which healthcert answers with exit code 2.
type Error = hclfile.Error

// A Config is a whole file, with defaults filled in and every path absolute.
type Config struct {
	gateconfig.Settings
	Issuer     Issuer
	Identities []Identity
	Revocation Revocation
	Renew      Renew
	Heartbeat  ProbeSettings
	JWKS       ProbeSettings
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

// Renew is the renewer's part.
type Renew struct {
	MetricsListen   network.HostPort
	MetricsTextfile string
}

// ProbeSettings are what set-up passes on to "healthprobe heartbeat" or "healthprobe jwks".
type ProbeSettings struct{ MetricsListen network.HostPort }

// Load reads the file at path.
func Load(path string) (*Config, error) {
	data, err := gateconfig.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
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
