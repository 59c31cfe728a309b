package bootstrap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/policy"
)

// A Plan is everything that a run of bootstrap will do.
type Plan struct {
	// Options are the flags, completed from the previous run and the defaults.
	Options
	log *slog.Logger

	// Up is true in a run of "healthcert up", which the record then says.
	Up bool

	// What Read found. Existing is nil if there is no config yet.
	Previous     record.Record
	Existing     *config.Config
	Agent        nomadconf.Agent
	existingText []byte
	// NoAgent is true on a host that only asks the gates of others. Agent then has just a name, a region and a CA.
	NoAgent bool
	// gatesGiven is true if this run's flags name gates.
	gatesGiven bool
	// addsPublisher is true if this run's flags add the key publisher to another checker. publisherGroup is then their --group.
	addsPublisher  bool
	publisherGroup string

	// What Complete worked out. Target is what the checker's config is rendered from.
	Spec   checker.Spec
	Target checker.Node
	// Beside is the same for a key publisher that runs beside that checker, or nil.
	Beside *checker.Node
	// CheckerSteps are the operator's steps that are not about starting our own programs.
	CheckerSteps []string
	roots        pemfile.Roots
	identityCAs  pemfile.Roots
	denied       denylist.List
	crls         crl.Set
	// serverName is the name in the agent's certificate, or "" if it has one of the usual names.
	serverName string

	// config is the parsed content of configFile.
	config     *config.Config
	configFile plannedFile
	// newDelegate is the delegate to install, or nil if none is needed.
	newDelegate *pemfile.Pair
	// nodeCAFile is the NodeCAFile, or nil if the node has no node CA.
	nodeCAFile *plannedFile
	// checkerFiles are the files for Nomad and the checker, which Undo removes.
	checkerFiles []plannedFile
	// steps are what the operator must do afterwards.
	steps []string
}

// NewPlan reads the node and works out what to write. It changes nothing, and logs its warnings.
func NewPlan(o Options, log *slog.Logger) (*Plan, error) {
	p, err := Read(o, log)
	if err != nil {
		return nil, err
	}
	return p, p.Complete()
}

// Read is the first half of NewPlan. Before Complete, the caller may still change the checker and the group.
func Read(o Options, log *slog.Logger) (*Plan, error) {
	p := &Plan{Options: o, log: log}
	if err := p.makeAbsolute(); err != nil {
		return nil, err
	}
	existing, err := readExistingConfig(p.ConfigPath)
	if err != nil {
		return nil, err
	}
	if existing.config != nil {
		p.StateDir = cmp.Or(p.StateDir, existing.config.StateDir)
	}
	p.StateDir = cmp.Or(p.StateDir, config.DefaultStateDir)
	if p.Previous, err = record.Read(p.StateDir); err != nil {
		return nil, err
	}
	if existing.config != nil && existing.config.StateDir != p.StateDir && !p.Previous.Exists() {
		// A new, empty state directory would lose the previous run's flags and the deny list.
		return nil, UsageError{fmt.Errorf("this node's state is in %s; move that directory to %s first", existing.config.StateDir, p.StateDir)}
	}
	p.readPublisherFlags()
	p.Existing, p.existingText, p.gatesGiven = existing.config, existing.text, len(p.Gates) > 0
	if _, err = checker.Lookup(cmp.Or(p.Checker, p.Previous.Checker, checker.Default)); err != nil {
		return nil, UsageError{err}
	}
	if err := p.decideIfAgent(); err != nil {
		return nil, err
	} else if p.NoAgent {
		return p, p.describeRemoteAgents()
	}
	p.Choices = p.Choices.Or(p.Previous.Choices).Or(defaultChoices())
	return p, p.readAgent()
}

// Complete is the second half of NewPlan. A fault of the issuer's does not stop the
// planning, so that the caller can look for other problems if Target is set.
func (p *Plan) Complete() (err error) {
	if p.Spec, err = checker.Lookup(p.Checker); err != nil {
		return UsageError{err}
	}
	if err := p.checkCheckerFits(); err != nil {
		return err
	}
	name, err := nodeName(p.Node, p.Agent, p.Existing, p.Previous)
	if err != nil {
		return err
	}
	if err := errors.Join(p.checkAgentCert(p.Existing), p.readIdentityCAs()); err != nil {
		return err
	}
	issuer, issuerErr := p.planIssuer(name, p.Existing)
	if err := p.planConfig(name, issuer); err != nil {
		return cmp.Or(issuerErr, err)
	}
	p.warnAboutAllow()
	p.warnAboutRevocation()
	if err := p.planChecker(); err != nil {
		return cmp.Or(issuerErr, err)
	}
	return cmp.Or(issuerErr, p.checkWritable())
}

func defaultChoices() record.Choices {
	return record.Choices{NomadConfig: []string{"/etc/nomad.d"}, Checker: checker.Default, ConsulConfigDir: "/etc/consul.d"}
}

func (o *Options) makeAbsolute() (err error) {
	o.NomadConfig = slices.Clone(o.NomadConfig)
	paths := []*string{&o.ConfigPath, &o.StateDir, &o.ConsulConfigDir, &o.ConsulTokenFile, &o.Delegate, &o.IdentityCA, &o.AgentCA}
	for i := range o.NomadConfig {
		paths = append(paths, &o.NomadConfig[i])
	}
	for _, path := range paths {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	return nil
}

// readAgent reads Nomad's config, and checks that its HTTP API uses TLS.
func (p *Plan) readAgent() (err error) {
	if p.Agent, err = nomadconf.Load(p.NomadConfig); err != nil {
		return err
	}
	for _, warning := range p.Agent.Warnings {
		p.log.Warn(warning)
	}
	switch tls := p.Agent.TLS; {
	case !tls.HTTP:
		return errors.New("TLS is off for Nomad's HTTP API (tls.http is not true), so Consul can check the agent as it is and healthcert is not needed")
	case tls.CAFile == "" || tls.CertFile == "" || tls.KeyFile == "":
		return errors.New("Nomad's tls block needs ca_file, cert_file and key_file; pass every -config path of the agent as --nomad-config")
	case !tls.VerifyHTTPSClient:
		p.log.Warn(`Nomad has verify_https_client off, so it answers anyone, with or without a certificate; "healthcert verify" will fail until it is on`)
	}
	return nil
}

// nodeName chooses the name in the node's certificate. The --node flag comes first, then a
// name that the operator chose earlier, then Nomad's. So when Nomad is renamed, a node
// that was named after it follows, unless the new name cannot go in a certificate.
func nodeName(flag string, agent nomadconf.Agent, existing *config.Config, previous record.Record) (policy.Name, error) {
	name, err := policy.NewName(cmp.Or(flag, agent.Name), agent.Region.String(), policy.Health)
	if flag == "" && existing != nil && (err != nil || existing.Node != previous.NomadName) {
		name, err = policy.NewName(existing.Node, agent.Region.String(), policy.Health)
	}
	if err != nil {
		return name, UsageError{fmt.Errorf("%w; set node to a name that does, with --node", err)}
	}
	return name, nil
}

// checkAgentCert reads the agent's CAs, and checks that a gate could serve with its certificate.
func (p *Plan) checkAgentCert(existing *config.Config) (err error) {
	tls := p.Agent.TLS
	if p.roots, err = pemfile.ReadRoots(tls.CAFile); err != nil || p.NoAgent {
		return err
	}
	pair, err := pemfile.ReadPair(tls.CertFile, tls.KeyFile)
	if err != nil {
		return err
	}
	p.serverName = p.Agent.ServerName(pair.Leaf())
	if existing != nil && existing.Agent.ServerName != "" && pair.Leaf().VerifyHostname(existing.Agent.ServerName) == nil {
		p.serverName = existing.Agent.ServerName // the operator may have chosen another of its names
	}
	names := gateconfig.Agent{Region: p.Agent.Region, ServerName: p.serverName}.Names()
	if err := protocol.VerifyAgent(pair.Chain, p.roots.Pool(), names); err != nil {
		return fmt.Errorf(`the gate could not serve with %s: %w; give the agent a certificate as "nomad tls cert create" makes it`, tls.CertFile, err)
	}
	return nil
}

// checkOwnership refuses to replace a file of the operator's. A file is bootstrap's if
// the record lists it, if it starts with the marker, or if it already has the planned content.
func (p *Plan) checkOwnership() error {
	for _, f := range p.checkerFiles {
		old, err := os.ReadFile(f.path)
		if errors.Is(err, fs.ErrNotExist) || slices.Contains(p.Previous.Files, f.path) || f.path == p.Previous.StandIn || f.hasSameContent() || bytes.HasPrefix(old, []byte(marker)) {
			continue
		}
		return cmp.Or(err, fmt.Errorf("%s exists and is not from this node's bootstrap, which never edits your files; move it away", f.path))
	}
	return nil
}

// checkWritable checks that the group exists and that this user may write every
// file, so that Apply does not stop halfway.
func (p *Plan) checkWritable() error {
	if _, err := group.Lookup(p.Group); err != nil {
		return UsageError{fmt.Errorf("--group: %w", err)}
	}
	if p.DryRun {
		return nil
	}
	dirs := []string{p.StateDir}
	for _, f := range slices.Concat([]plannedFile{p.configFile}, p.checkerFiles) {
		if !f.isUpToDate() {
			dirs = append(dirs, filepath.Dir(f.path))
		}
	}
	for _, dir := range dirs {
		if err := checkDirWritable(dir); err != nil {
			return fmt.Errorf("cannot write in %s as user ID %d: %w; run bootstrap as root", dir, os.Geteuid(), err)
		}
	}
	return nil
}
