package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/policy"
)

func issuerFlags() []cli.Flag {
	text := func(name, usage, defaultText string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, DefaultText: defaultText}
	}
	return flagGroup("Vault and step-ca (the config file, if any, sets the defaults):",
		&cli.StringSliceFlag{
			Name: "role", Usage: "allow a `ROLE`: health, metrics or jwks", DefaultText: string(policy.Health),
		},
		text("region", "Nomad's `REGION`", "global"),
		text("ttl", "the longest `DURATION` that Vault grants", "7d"),
		text("node", "allow only the node `NAME`", "the credential's own node"),
		text("node-from", "the Vault `PARAMETER` with the node's name", caconfig.DefaultParameter),
		switchFlag("any-node", "let a credential name any node"),
		text("mount", "the `PATH` of Vault's PKI engine", config.DefaultVaultMount),
		text("vault-role", "the Vault role's `NAME`", "healthcert-ROLE"),
		text("issuer", "for vault-role, the `NAME` or ID of the issuer that signs", "the mount's"),
		switchFlag("revoke", "for vault-policy, let every node revoke any certificate of the mount"),
		&cli.BoolFlag{Name: "no-revoke", Hidden: true}, // the default, which scripts may still spell out
	)
}

func issuerKinds() []configKind {
	// All three kinds accept these flags, so that a script can pass one set to each.
	shared := []string{"identity", "role", "region", "ttl", "node", "node-from", "any-node", "mount", "vault-role"}
	return []configKind{
		{
			name:    "vault-role",
			summary: "a Vault PKI role that signs only confined identities",
			flags:   slices.Concat(shared, []string{"issuer"}),
			render:  vaultRole,
		},
		{
			name:    "vault-policy",
			summary: "the Vault policy that lets a node use that role",
			flags:   slices.Concat(shared, []string{"revoke", "no-revoke"}),
			render:  vaultPolicy,
		},
		{
			name:    "step-template",
			summary: "a step-ca template that signs only confined identities",
			flags:   shared,
			render:  stepTemplate,
		},
	}
}

func vaultRole(c *cli.Context) ([]byte, error) {
	s, err := readCASettings(c)
	if err != nil {
		return nil, err
	}
	if s.vault.Role == "" && !c.IsSet("role") {
		// By default each identity role has its own Vault role. Print the first identity's.
		first := s.profiles[0].Name
		s.profiles = slices.DeleteFunc(s.profiles, func(p policy.Profile) bool { return p.Name != first })
	}
	g, err := s.grant(c)
	if err != nil {
		return nil, err
	}
	if c.IsSet("issuer") {
		g.VaultIssuer = c.String("issuer")
		if err := caconfig.CheckVaultIssuer(g.VaultIssuer); err != nil {
			return nil, usagef(c, "--issuer: %w", err)
		}
	}
	return g.VaultRole()
}

func vaultPolicy(c *cli.Context) ([]byte, error) {
	s, err := readCASettings(c)
	if err != nil {
		return nil, err
	}
	g, err := s.grant(c)
	if err != nil {
		return nil, err
	}
	if err := atMostOne(c, "revoke", "no-revoke"); err != nil {
		return nil, err
	}
	g.Revoke = c.Bool("revoke")
	if c.IsSet("no-revoke") { // scripts hold --no-revoke=false, which means --revoke
		g.Revoke = !c.Bool("no-revoke")
	}
	return g.VaultPolicy(s.vault.Mount, s.vault.Role), nil
}

func stepTemplate(c *cli.Context) ([]byte, error) {
	s, err := readCASettings(c)
	if err != nil {
		return nil, err
	}
	if c.IsSet("ttl") || c.IsSet("node-from") {
		return nil, usagef(c, "--ttl and --node-from are for Vault; step-ca has both from the provisioner")
	}
	g, err := s.grant(c)
	if err != nil {
		return nil, err
	}
	return g.StepTemplate()
}

// caSettings are the inputs of a CA's config. They come from healthcert's config file,
// or are the defaults on a machine that has none.
type caSettings struct {
	profiles []policy.Profile
	vault    config.VaultIssuer
}

func readCASettings(c *cli.Context) (caSettings, error) {
	name, _ := policy.NewName("any", "global", policy.Health)
	s := caSettings{
		profiles: []policy.Profile{{Name: name, TTL: config.DefaultTTL}},
		vault:    config.VaultIssuer{Mount: config.DefaultVaultMount},
	}
	err := s.readFromConfig(c)
	if err != nil {
		return s, err
	}
	if s.vault.Mount, err = vaultPathFlag(c, "mount", s.vault.Mount); err != nil {
		return s, err
	}
	s.vault.Role, err = vaultPathFlag(c, "vault-role", s.vault.Role)
	return s, err
}

func vaultPathFlag(c *cli.Context, flag, fallback string) (string, error) {
	if !c.IsSet(flag) {
		return fallback, nil
	}
	path, err := config.ParseVaultPath(c.String(flag))
	if err != nil {
		return "", usagef(c, "--%s: %w", flag, err)
	}
	return path, nil
}

// readFromConfig changes nothing if there is no config file, and none was asked for.
func (s *caSettings) readFromConfig(c *cli.Context) error {
	_, isNamed := namedConfig(c)
	needsFile := isNamed || c.IsSet("identity")
	conf, err := loadConfig(c)
	if errors.Is(err, fs.ErrNotExist) && !needsFile {
		return nil
	}
	if err != nil {
		return err
	}
	identities, err := selectedIdentities(c, conf)
	s.profiles = nil
	for _, id := range identities {
		s.profiles = append(s.profiles, id.Profile)
	}
	if v := conf.Issuer.Vault; v != nil {
		s.vault = *v
	}
	return err
}

// grant returns what the CA should allow: the settings, overridden by the flags. It ignores
// the config file's node, since one Vault role or step-ca template serves the whole fleet.
func (s caSettings) grant(c *cli.Context) (g caconfig.Grant, err error) {
	if err := atMostOne(c, "node", "node-from", "any-node"); err != nil {
		return g, err
	}
	if g, err = s.parseGrant(c); err != nil {
		return g, usagef(c, "%w", err)
	}
	return g, nil
}

func (s caSettings) parseGrant(c *cli.Context) (g caconfig.Grant, err error) {
	node := "any"
	region := s.profiles[0].Name.Region()
	roles := c.StringSlice("role")
	for _, p := range s.profiles {
		g.TTL = max(g.TTL, p.TTL)
		if !c.IsSet("role") {
			roles = append(roles, string(p.Name.Role()))
		}
	}
	if c.IsSet("region") {
		region = c.String("region")
	}
	if c.IsSet("ttl") {
		if g.TTL, err = hclfile.ParseDuration(c.String("ttl")); err != nil {
			return g, fmt.Errorf("--ttl: %w", err)
		}
		if g.TTL < time.Second { // Vault would take zero seconds for no limit
			return g, errors.New("--ttl must be at least 1s")
		}
	}
	switch {
	case c.IsSet("node"):
		g.Binding, node = caconfig.OneNode, c.String("node")
	case c.Bool("any-node"):
		g.Binding = caconfig.AnyNode
	case c.IsSet("node-from"):
		g.Parameter = c.String("node-from")
		if err := caconfig.CheckParameter(g.Parameter); err != nil {
			return g, fmt.Errorf("--node-from: %w", err)
		}
	}
	for _, role := range slices.Compact(slices.Sorted(slices.Values(roles))) {
		name, err := policy.NewName(node, region, policy.Role(role))
		if err != nil {
			return g, err
		}
		g.Names = append(g.Names, name)
	}
	return g, nil
}
