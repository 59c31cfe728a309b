package node

import (
	"encoding/json"
	"path/filepath"
	"slices"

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
	if hasAgent := len(r.Config) > 0; hasAgent && first.Kind.Role() == render.Consul.Role() {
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
	// The publisher stayed for as long as the config had its identity.
	if old.Checker == render.JWKS || identityIn(c, string(render.JWKS)).Profile.Name.Role() == render.JWKS.Role() {
		old.JWKS.Kind, old.JWKS.Identity = render.JWKS, string(render.JWKS)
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

// fileOf returns the recorded path of a checker's file, or "".
func (r Record) fileOf(kind render.Kind) string {
	i := slices.IndexFunc(r.Files, func(path string) bool { return filepath.Base(path) == kind.FileName() })
	if i < 0 {
		return ""
	}
	return r.Files[i]
}
