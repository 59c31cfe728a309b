// Package bootstrap provisions a node from Nomad's own config. It works out
// every change first, so that a fault in its input writes nothing, and it only
// ever replaces files that it wrote itself.
package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/policy"
)

// IdentityLabel names the identity that bootstrap makes.
const IdentityLabel = "consul"

// Options are bootstrap's flags. An empty one keeps what an earlier run chose,
// or else takes its default.
type Options struct {
	ConfigPath string
	record.Choices

	// At most one of CAKey, Delegate and IssuerConfig is set.
	CAKey, CAKeyPasswordFile string
	Delegate                 string
	IssuerConfig             string

	Node       string
	StateDir   string
	GateListen string
	Group      string
	// Probe is the path of healthprobe. FindProbe is the default.
	Probe  string
	DryRun bool
}

// A Result says what Run or Undo did to the files for Nomad and the checker.
type Result struct {
	// Files are those now in place, whether this run or an earlier one wrote them.
	Files []string
	// Removed are those that this run removed.
	Removed []string
}

// InvolvesNomadDropIn reports whether the file that stops Nomad from registering
// itself in Consul is in place or was just removed.
func (r Result) InvolvesNomadDropIn() bool {
	return slices.ContainsFunc(slices.Concat(r.Files, r.Removed), func(path string) bool { return filepath.Base(path) == dropInName })
}

// A UsageError is a fault in the options.
type UsageError struct{ error }

// A plan is everything that a run will do.
type plan struct {
	Options
	log      *slog.Logger
	previous record.Record
	spec     checker.Spec
	agent    nomadconf.Agent
	roots    pemfile.Roots
	denied   denylist.List

	config     *config.Config
	configFile change
	// delegate is set if a new one is to be installed.
	delegate *pemfile.Pair
	// added are the files for Nomad and the checker, which undo removes.
	added []change
	steps []string
}

// Run provisions the node, and tells out what it changed and what is left to do.
func Run(ctx context.Context, o Options, out io.Writer, log *slog.Logger) (Result, error) {
	p, err := newPlan(o, log)
	if err != nil {
		return Result{}, fmt.Errorf("%w\nNothing was written", err)
	}
	r := report{out: out, dryRun: o.DryRun}
	heading := "Remaining steps:"
	if slices.Equal(p.previous.Files, paths(p.added)) && !slices.ContainsFunc(p.added, func(c change) bool { return !c.isDone() }) {
		heading = "The checker's files are as before. Remaining steps, unless you took them then:"
	}
	if err := p.apply(ctx, &r); err != nil {
		return Result{}, err
	}
	r.steps(heading, p.steps)
	return Result{Files: paths(p.added), Removed: r.removed}, nil
}

func newPlan(o Options, log *slog.Logger) (*plan, error) {
	p := &plan{Options: o, log: log}
	if err := p.makeAbsolute(); err != nil {
		return nil, err
	}
	existing, err := readOwnConfig(p.ConfigPath)
	if err != nil {
		return nil, err
	}
	if existing.config != nil {
		p.StateDir = cmp.Or(p.StateDir, existing.config.StateDir)
	}
	p.StateDir = cmp.Or(p.StateDir, config.DefaultStateDir)
	if p.previous, err = record.Read(p.StateDir); err != nil {
		return nil, err
	}
	if existing.config != nil && existing.config.StateDir != p.StateDir && !p.previous.Exists() {
		// Starting afresh would forget the earlier flags, and the deny list with them.
		return nil, UsageError{fmt.Errorf("this node's state is in %s; move that directory to %s first", existing.config.StateDir, p.StateDir)}
	}
	p.Choices = p.Choices.Or(p.previous.Choices).Or(defaultChoices())
	if p.spec, err = checker.Lookup(p.Checker); err != nil {
		return nil, UsageError{err}
	}
	name, err := p.readAgent(existing.config)
	if err != nil {
		return nil, err
	}
	issuer, err := p.planIssuer(name, existing.config)
	if err != nil {
		return nil, err
	}
	if err := p.planConfig(existing, name, issuer); err != nil {
		return nil, err
	}
	if err := p.planChecker(); err != nil {
		return nil, err
	}
	return p, p.checkWritable()
}

func (o *Options) makeAbsolute() (err error) {
	o.NomadConfig = slices.Clone(o.NomadConfig)
	paths := []*string{&o.ConfigPath, &o.StateDir, &o.ConsulConfigDir, &o.ConsulTokenFile}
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

// readAgent reads Nomad's config and checks that a gate could serve with it.
func (p *plan) readAgent(existing *config.Config) (name policy.Name, err error) {
	if p.agent, err = nomadconf.Load(p.NomadConfig); err != nil {
		return name, err
	}
	tls := p.agent.TLS
	switch {
	case !tls.HTTP:
		return name, errors.New("TLS is off for Nomad's HTTP API (tls.http is not true), so Consul can check the agent as it is and healthcert is not needed")
	case tls.CAFile == "" || tls.CertFile == "" || tls.KeyFile == "":
		return name, errors.New("Nomad's tls block needs ca_file, cert_file and key_file; pass every -config path of the agent as --nomad-config")
	case !tls.VerifyHTTPSClient:
		p.log.Warn(`Nomad has verify_https_client off, so it answers anyone, with or without a certificate; "healthcert verify" will fail until it is on`)
	}
	name, err = policy.NewName(cmp.Or(p.Node, p.agent.Name), p.agent.Region.String(), policy.Health)
	if p.Node == "" && existing != nil && (err != nil || existing.Node != p.previous.NomadName) {
		// The operator chose this name. One that came from Nomad follows Nomad.
		name, err = policy.NewName(existing.Node, p.agent.Region.String(), policy.Health)
	}
	if err != nil {
		return name, UsageError{fmt.Errorf("%w; set node to a name that does, with --node", err)}
	}
	if p.roots, err = pemfile.ReadRoots(tls.CAFile); err != nil {
		return name, err
	}
	pair, err := pemfile.ReadPair(tls.CertFile, tls.KeyFile)
	if err != nil {
		return name, err
	}
	if err := protocol.VerifyAgent(pair.Chain, p.roots.Pool(), p.agent.Region.AgentNames()); err != nil {
		return name, fmt.Errorf(`the gate could not serve with %s: %w; give the agent a certificate as "nomad tls cert create" makes it`, tls.CertFile, err)
	}
	return name, nil
}

// apply issues the identity before it writes any config, so that a CA's refusal
// leaves no checker pointed at nothing.
func (p *plan) apply(ctx context.Context, r *report) error {
	if err := p.installDelegate(ctx, r); err != nil {
		return err
	}
	for _, label := range slices.Compact([]string{IdentityLabel, p.checkerLabel()}) {
		if err := p.issue(ctx, r, label); err != nil {
			return err
		}
	}
	stale := slices.DeleteFunc(slices.Clone(p.previous.Files), func(path string) bool { return slices.Contains(paths(p.added), path) })
	// The record lists a file from before it is written until after it is removed, whenever a crash comes.
	if err := r.saveRecord(p.StateDir, p.record(slices.Concat(paths(p.added), stale))); err != nil {
		return err
	}
	for _, c := range slices.Concat([]change{p.configFile}, p.added) {
		if err := r.write(c); err != nil {
			return err
		}
	}
	if err := r.remove(stale); err != nil {
		return err
	}
	return r.saveRecord(p.StateDir, p.record(paths(p.added)))
}

func (p *plan) issue(ctx context.Context, r *report, label string) error {
	n, err := renewer.New(p.config, p.log, label)
	if err != nil {
		return err
	}
	if p.DryRun {
		s := n.Status()[0]
		r.issued(s, p.delegate != nil || !s.NextRenewal.After(time.Now()))
		return nil
	}
	outcomes, err := n.Once(ctx)
	if err == nil {
		r.issued(outcomes[0].Status, outcomes[0].Changed)
	}
	return err
}

// checkWritable finds out now what would otherwise stop a run halfway.
func (p *plan) checkWritable() error {
	if _, err := group.Lookup(p.Group); err != nil {
		return UsageError{fmt.Errorf("--group: %w", err)}
	}
	if p.DryRun {
		return nil
	}
	dirs := []string{p.StateDir}
	for _, c := range slices.Concat([]change{p.configFile}, p.added) {
		if !c.isDone() {
			dirs = append(dirs, filepath.Dir(c.path))
		}
	}
	for _, dir := range dirs {
		if err := writable(dir); err != nil {
			return fmt.Errorf("cannot write in %s as user ID %d: %w; run bootstrap as root", dir, os.Geteuid(), err)
		}
	}
	return nil
}

func defaultChoices() record.Choices {
	return record.Choices{NomadConfig: []string{"/etc/nomad.d"}, Checker: checker.Default, ConsulConfigDir: "/etc/consul.d"}
}

// record returns this run's record, with the given files listed as bootstrap's.
func (p *plan) record(files []string) record.Record {
	return record.Record{Choices: p.Choices, NomadName: strings.ToLower(p.agent.Name), Files: files}
}
