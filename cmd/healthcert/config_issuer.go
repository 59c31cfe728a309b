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
	const category = "for vault-role, vault-policy and step-template, each over the config file's value if there is a file:"
	return []cli.Flag{
		&cli.StringSliceFlag{Category: category, Name: "role", Usage: "a `ROLE` to allow: health, metrics or jwks; repeatable", DefaultText: string(policy.Health)},
		&cli.StringFlag{Category: category, Name: "region", Usage: "the Nomad `REGION`", DefaultText: "global"},
		&cli.StringFlag{Category: category, Name: "ttl", Usage: "the longest life that the Vault role grants, a `DURATION`", DefaultText: "7d"},
		&cli.StringFlag{Category: category, Name: "node", Usage: "allow only the node of this `NAME`", DefaultText: "the node that the CA knows the credential as"},
		&cli.StringFlag{Category: category, Name: "node-from", Usage: "the Vault identity `PARAMETER` that holds the node's name", DefaultText: caconfig.DefaultParameter},
		&cli.BoolFlag{Category: category, Name: "any-node", Usage: "let a credential name any node of the region", DisableDefaultText: true},
		&cli.StringFlag{Category: category, Name: "mount", Usage: "the `PATH` of Vault's PKI engine", DefaultText: config.DefaultVaultMount},
		&cli.StringFlag{Category: category, Name: "vault-role", Usage: "the Vault role's `NAME`", DefaultText: "healthcert-<role>"},
		&cli.StringFlag{Category: category, Name: "issuer", Usage: "for vault-role, the issuer of the mount that signs, by name or ID (`REF`)", DefaultText: "the mount's default"},
		&cli.BoolFlag{
			Category: category, Name: "revoke", DisableDefaultText: true,
			Usage: "for vault-policy, let every node revoke any certificate of the mount",
		},
		&cli.BoolFlag{
			Category: category, Name: "no-revoke", DisableDefaultText: true,
			Usage: "for vault-policy, do not let nodes revoke, which is the default",
		},
	}
}

func issuerKinds() []configKind {
	// All three kinds accept these flags, so that a script can pass one set to each.
	shared := []string{"identity", "role", "region", "ttl", "node", "node-from", "any-node", "mount", "vault-role"}
	kind := func(name string, render func(*cli.Context, caSettings) ([]byte, error), own ...string) configKind {
		return configKind{name: name, flags: slices.Concat(shared, own), render: func(c *cli.Context) ([]byte, error) {
			settings, err := readCASettings(c)
			if err != nil {
				return nil, err
			}
			return render(c, settings)
		}}
	}
	return []configKind{
		kind("vault-role", vaultRole, "issuer"),
		kind("vault-policy", vaultPolicy, "revoke", "no-revoke"),
		kind("step-template", stepTemplate),
	}
}

func vaultRole(c *cli.Context, s caSettings) ([]byte, error) {
	if s.vault.Role == "" && !c.IsSet("role") {
		// By default each identity role has its own Vault role. Print the first identity's.
		first := s.profiles[0].Name
		s.profiles = slices.DeleteFunc(s.profiles, func(p policy.Profile) bool { return p.Name != first })
	}
	g, err := s.grant(c)
	if err != nil {
		return nil, err
	}
	if g.VaultIssuer = c.String("issuer"); c.IsSet("issuer") {
		if err := caconfig.CheckVaultIssuer(g.VaultIssuer); err != nil {
			return nil, usagef(c, "--issuer: %w", err)
		}
	}
	return g.VaultRole()
}

func vaultPolicy(c *cli.Context, s caSettings) ([]byte, error) {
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

func stepTemplate(c *cli.Context, s caSettings) ([]byte, error) {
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

func readCASettings(c *cli.Context) (s caSettings, err error) {
	name, _ := policy.NewName("any", "global", policy.Health)
	s = caSettings{profiles: []policy.Profile{{Name: name, TTL: config.DefaultTTL}}, vault: config.VaultIssuer{Mount: config.DefaultVaultMount}}
	conf, err := loadConfig(c)
	if err == nil {
		err = s.readFromConfig(c, conf)
	} else if errors.Is(err, fs.ErrNotExist) && !c.IsSet("config") && !c.IsSet("identity") {
		err = nil
	}
	if err != nil {
		return s, err
	}
	for flag, value := range map[string]*string{"mount": &s.vault.Mount, "vault-role": &s.vault.Role} {
		if c.IsSet(flag) {
			if *value, err = config.ParseVaultPath(c.String(flag)); err != nil {
				return s, usagef(c, "--%s: %w", flag, err)
			}
		}
	}
	return s, nil
}

func (s *caSettings) readFromConfig(c *cli.Context, conf *config.Config) error {
	var labels []string
	if c.IsSet("identity") {
		labels = append(labels, c.String("identity"))
	}
	identities, err := conf.Select(labels...)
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
	node, region, roles := "any", s.profiles[0].Name.Region(), c.StringSlice("role")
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
		} else if g.TTL < time.Second { // Vault would take zero seconds for no limit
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
