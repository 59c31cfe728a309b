package node

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/render"
)

// HealthLabel is the label of the health identity that every node with an agent has.
const HealthLabel = "consul"

// A Spec is every choice about a node: a command's flags, and the stored choices that those leave alone.
type Spec struct {
	// Request has its StateDir, IdentityCA, ConsulTokenFile, AgentCA and Region filled in from what is stored.
	Request
	Stored Stored
	// HasAgent is false on a host that only asks the gates of others.
	HasAgent bool
	// IsUnitConfig is true if the config is the one that the packaged units read.
	IsUnitConfig bool
	// ManagesUnits is true if this command starts the packaged units, or stops any that run.
	ManagesUnits bool

	// The rest depends on the Facts, and is filled in by withDefaults.

	Checkers        Checkers
	AssumesNoConsul bool
	// Groups holds the group to give each identity, by label. "" means none. Any other identity keeps its own.
	Groups map[string]string
	// Retired is the retired checker that the node still has after this command, or "".
	Retired render.Kind
}

// Stored is what earlier commands have left.
type Stored struct {
	// Config is nil if there is no config file, or if it is broken and the goal is to take the node down.
	Config     *config.Config
	ConfigText []byte
	Record
}

// IsByHand reports whether the operator wrote the config, so that there is nothing of set-up's to compare or remove.
func (s Stored) IsByHand() bool { return s.ConfigText != nil && !s.Exists() && !s.hasOurConfig() }

func (s Stored) hasOurConfig() bool {
	return bytes.Contains(s.ConfigText, []byte(render.Marker)) && !hclfile.IsJSON(s.ConfigText)
}

// Identity returns the stored config's identity with a label. It is zero if there is none.
func (s Stored) Identity(label string) config.Identity { return identityIn(s.Config, label) }

func identityIn(c *config.Config, label string) config.Identity {
	if c != nil {
		for _, id := range c.Identities {
			if id.Label == label {
				return id
			}
		}
	}
	return config.Identity{}
}

// Has reports whether the node has a checker of the kind once this command is done.
func (s Spec) Has(kind render.Kind) bool { return s.Checkers.Has(kind) }

// startsUnits reports whether the command is an "up" that starts the packaged units.
func (s Spec) startsUnits() bool { return s.Goal == Up && s.ManagesUnits }

// readSpec reads the config and the record, and combines them with the request.
func (h Host) readSpec(r Request) (s Spec, err error) {
	s.Request, err = r.withAbsolutePaths()
	if err != nil {
		return s, err
	}
	s.IsUnitConfig = s.ConfigPath == h.UnitConfig
	if err := s.readStored(); err != nil {
		return s, err
	}
	s.ManagesUnits, err = h.managesUnits(s)
	if err != nil {
		return s, err
	}
	if !s.ForgetsConsulToken {
		s.ConsulTokenFile = cmp.Or(s.ConsulTokenFile, s.moved(s.Stored.ConsulTokenFile))
	}
	s.IdentityCA = cmp.Or(s.IdentityCA, s.storedIdentityCA())
	return s, s.decideIfAgent()
}

// readStored reads the config and the record, and fills in StateDir.
func (s *Spec) readStored() error {
	text, configErr := gateconfig.ReadFile(s.ConfigPath)
	isMissing := errors.Is(configErr, fs.ErrNotExist)
	if !isMissing {
		s.Stored.ConfigText = append([]byte{}, text...) // not nil, even if the file is empty or cannot be read
	}
	if configErr == nil && s.Goal.SetsUp() && !s.Stored.hasOurConfig() {
		return usagef("move it away, or name another with --config",
			"%s was not written by bootstrap, which never edits your files", s.ConfigPath)
	}
	if configErr == nil {
		s.Stored.Config, configErr = config.Parse(s.ConfigPath, text)
	}
	isNewNode := isMissing && s.Goal.SetsUp()
	if configErr != nil && !isNewNode && !s.Goal.takesDown() {
		return configErr
	}

	if err := s.readRecord(); err != nil {
		return err
	}
	isBroken := s.Stored.Config == nil && !isMissing
	if isBroken && !s.Stored.Exists() {
		return problemf("correct the config, or give --state-dir to go on without it", "%w", configErr)
	}
	return nil
}

// readRecord finds the state directory, and reads the record in it.
func (s *Spec) readRecord() (err error) {
	c := s.Stored.Config
	if c != nil {
		s.StateDir = cmp.Or(s.StateDir, c.StateDir)
	}
	s.StateDir = cmp.Or(s.StateDir, stateDirInLock(s.ConfigPath))
	// Down with a mistyped --config must not fall back on the default state directory, which may be another node's.
	if s.Goal.SetsUp() || s.IsUnitConfig {
		s.StateDir = cmp.Or(s.StateDir, config.DefaultStateDir)
	}
	if s.StateDir == "" {
		return nil
	}
	s.Stored.Record, err = ReadRecord(s.StateDir, c)
	if err != nil {
		return err
	}
	if c != nil && c.StateDir != s.StateDir && !s.Stored.Exists() {
		// A new, empty state directory would lose the earlier choices and the deny list.
		return usagef("move that directory to "+s.StateDir+" first", "this node's state is in %s", c.StateDir)
	}
	return nil
}

// managesUnits reports whether the command starts or stops the packaged units. It refuses an "up" that cannot.
func (h Host) managesUnits(s Spec) (bool, error) {
	const otherSupervisor = "add --no-start, and start the programs yourself"
	canStart := h.Systemd.Running && s.IsUnitConfig
	switch {
	case s.Goal == Inspect || s.Goal == Provision || s.NoStart:
		return false, nil
	case s.Goal != Up:
		return h.Systemd.Installed && s.IsUnitConfig, nil
	case canStart || s.DryRun:
		return canStart, nil
	case !h.Systemd.Running:
		return false, usagef(otherSupervisor, "systemd is not running here")
	}
	return false, usagef("leave out --config, or "+otherSupervisor, "the packaged units read only %s", h.UnitConfig)
}

// decideIfAgent sets HasAgent, from the flags or else from the stored config.
func (s *Spec) decideIfAgent() error {
	c := s.Stored.Config
	hadNoAgent := c != nil && !c.HasAgent()
	s.HasAgent = s.AgentCA == "" && (!hadNoAgent || len(s.NomadConfig) > 0)
	switch {
	case s.HasAgent && s.Region != "":
		return usagef("leave it out, since this node's region is in Nomad's config", "--region needs --agent-ca")
	case s.HasAgent:
		return nil
	case c != nil && !hadNoAgent:
		return usagef(`leave it out, or first run "healthcert down --purge"`,
			"--agent-ca is for a host with no agent, and %s is for a node that has one", s.ConfigPath)
	case c != nil:
		s.AgentCA = cmp.Or(s.AgentCA, c.Agent.CAFile)
		s.Region = cmp.Or(s.Region, c.Agent.Region.String())
	}
	return s.refuseAgentFlags()
}

// refuseAgentFlags refuses, on a host with no agent, the flags that only a node with an agent can use.
func (s *Spec) refuseAgentFlags() error {
	given := map[string]bool{
		"nomad-config":      len(s.NomadConfig) > 0,
		"node-ca":           s.Issuer.NodeCA,
		"stage":             s.Stage,
		"allow":             len(s.Allow) > 0,
		"gate-listen":       s.GateListen != "",
		"consul-config-dir": s.ConsulConfigDir != "",
		"consul-token-file": s.ConsulTokenFile != "",
	}
	for _, flag := range sortedKeys(given) {
		if given[flag] && s.Goal.SetsUp() {
			return usagef("leave it out",
				"--%s is for a node with an agent and a gate, and this host has neither", flag)
		}
	}
	return nil
}

// DelegateDir returns the directory of the delegate or the node CA.
func (s Spec) DelegateDir() string { return filepath.Join(s.StateDir, config.DelegateDir) }

// SecretsDir returns the directory for the issuer's secrets. They are the operator's, and no command removes one.
func (s Spec) SecretsDir() string { return filepath.Join(s.StateDir, config.SecretsDir) }

// ownsDir reports whether a directory with our keys holds nothing of the operator's, and so may be removed whole.
func (s Spec) ownsDir(path string) bool {
	return filepath.Dir(path) == s.StateDir && path != s.SecretsDir()
}

// nodeCAPath returns the file with the node CA's certificate. The gate may not enter the directory with its key.
func (s Spec) nodeCAPath() string { return filepath.Join(s.StateDir, "node-ca.pem") }

// filePath returns the path of a checker's file.
func (s Spec) filePath(kind render.Kind) string {
	return filepath.Join(filepath.Dir(s.ConfigPath), kind.FileName())
}

// moved follows a change of --state-dir. It maps an entry of the stored config's state directory
// to the entry of that name in the new state directory. It returns any other path unchanged.
func (s Spec) moved(path string) string {
	if c := s.Stored.Config; c != nil && filepath.Dir(path) == c.StateDir {
		return filepath.Join(s.StateDir, filepath.Base(path))
	}
	return path
}

// hadNodeCA reports whether the stored config trusts a node CA.
func (s Spec) hadNodeCA() bool {
	c := s.Stored.Config
	return c != nil && slices.Contains([]string{s.moved(c.IdentityCAFile), s.moved(c.NodeCAFile)}, s.nodeCAPath())
}

// storedIdentityCA returns the operator's own file of identity CAs, or "".
func (s Spec) storedIdentityCA() string {
	c := s.Stored.Config
	switch {
	case c == nil:
		return ""
	case s.moved(c.IdentityCAFile) == s.nodeCAPath():
		return s.Stored.CopiedIdentityCA
	default:
		return c.IdentityCAFile
	}
}
