package node

import (
	"encoding/json"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
)

// upgradeFormat1 fills in what format 1 kept in other fields. It had one checker, and perhaps a key publisher too.
func (r *Record) upgradeFormat1(data []byte, c *config.Config) error {
	var old struct {
		Checker     render.Kind `json:"checker"`
		RelayListen string      `json:"relay_listen"`
		Gates       []string    `json:"gates"`
		JWKS        Checker     `json:"jwks"`
	}
	if err := json.Unmarshal(data, &old); err != nil {
		return err
	}
	r.Format = 1
	first := Checker{Kind: old.Checker, Identity: string(old.Checker)}
	hasAgent := len(r.Config) > 0
	if hasAgent && first.Kind.Role() == render.Consul.Role() {
		first.Identity = HealthLabel
	}
	if first.Kind.TakesGates() {
		first.Gates = old.Gates
	} else if first.Kind.Listens() {
		first.Listen = old.RelayListen
	}
	switch {
	case old.Checker.IsRetired():
		r.noteRetired(old.Checker)
	case old.Checker != render.JWKS:
		r.Checkers = []Checker{first}
	}
	// In format 1, a node had the key publisher for as long as its config had the publisher's identity.
	if old.Checker == render.JWKS || identityIn(c, string(render.JWKS)).Profile.Name.Role() == render.JWKS.Role() {
		old.JWKS.Kind = render.JWKS
		old.JWKS.Identity = string(render.JWKS)
		r.Checkers = append(r.Checkers, old.JWKS)
	}
	// Only "up" chose http by itself. withDefaults takes this back if Nomad is set up for Consul.
	r.AssumesNoConsul = old.Checker == render.HTTP && r.Up
	if text, err := readfile.Text(r.fileOf(render.Consul), readfile.MaxConfig); err == nil {
		variables := nomadconf.ParseEnvironment(string(text))
		r.Consul = consulVariables(consul.FromEnvironment(func(name string) string { return variables[name] }))
	}
	return nil
}
