// Package demo is "bootstrap --dev". It sets up a node on loopback with a throwaway
// CA, starts an agent and a gate, and verifies them, with the same code as a real node.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/gate"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/render"
)

// A demo is a node in a temporary directory.
type demo struct {
	dir                                   string
	httpPort, rpcPort, serfPort, gatePort int
	ca, agentCert                         pemfile.Pair
}

// Run runs the demo, and returns an error if any request ends unexpectedly. It leaves no file or process behind.
func Run(ctx context.Context, out io.Writer) error {
	// Hold the output until Nomad has stopped. Writing to a closed pipe would end this
	// process and leave Nomad running.
	var text bytes.Buffer
	err := runDemo(ctx, &text)
	_, writeErr := text.WriteTo(out)
	return errors.Join(err, writeErr)
}

func runDemo(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "healthcert-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := &demo{dir: dir}
	if err := d.prepareNode(); err != nil {
		return err
	}
	agent, err := d.startAgent(ctx)
	if err != nil {
		return err
	}
	defer agent.stop()
	plan, err := d.provision(ctx)
	if err != nil {
		return err
	}
	c := plan.Config()
	fmt.Fprintf(out, "agent     %s, with verify_https_client\n", agent.description)
	fmt.Fprintf(out, "identity  %s, from a throwaway CA through a delegate\n\n", c.Identities[0].Profile.Name)

	stopGate, err := startGate(ctx, c.Path)
	if err != nil {
		return err
	}
	defer stopGate()
	findings := append(check.Confinement(ctx, plan), runProbe(c, "agent running", probe.Healthy))
	agent.stop()
	findings = append(findings, runProbe(c, "agent killed", probe.Unhealthy))

	report := check.NewReport(findings)
	if err := report.Print(out); err != nil {
		return err
	}
	if !report.OK {
		return errors.New("a request did not end as it should; see the rows in capitals")
	}
	fmt.Fprintln(out, "\nThe identity can ask for the agent's health, and for nothing else.")
	return nil
}

func (d *demo) path(name string) string { return filepath.Join(d.dir, name) }

// prepareNode chooses the ports, and writes the CA, the agent's certificate and Nomad's config.
func (d *demo) prepareNode() (err error) {
	// The listeners stay open until all four ports are chosen, so that they differ.
	for _, port := range []*int{&d.httpPort, &d.rpcPort, &d.serfPort, &d.gatePort} {
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		defer ln.Close()
		if address, ok := ln.Addr().(*net.TCPAddr); ok {
			*port = address.Port
		}
	}
	if d.ca, err = pemfile.Sign(pemfile.Pair{}, pemfile.RootTemplate()); err != nil {
		return err
	}
	if d.agentCert, err = pemfile.Sign(d.ca, pemfile.AgentTemplate("server.global.nomad")); err != nil {
		return err
	}
	return errors.Join(
		pemfile.WritePair(d.ca, d.path("ca.pem"), d.path("ca-key.pem")),
		pemfile.WritePair(d.agentCert, d.path("agent.pem"), d.path("agent-key.pem")),
		d.writeNomadConfig(),
	)
}

// provision names a checker and has no systemd, so that it asks nothing of this machine's Consul or Nomad.
func (d *demo) provision(ctx context.Context) (node.Plan, error) {
	host := node.Host{Out: io.Discard, Log: slog.New(slog.DiscardHandler)}
	r := node.Request{
		Goal: node.Provision, ConfigPath: d.path("healthcert.hcl"), StateDir: d.path("state"),
		NomadConfig: []string{d.path(nomadConfigFile)}, GateListen: loopback(d.gatePort),
		Issuer: node.IssuerFlags{CAKey: d.path("ca-key.pem")}, Kinds: []render.Kind{render.HTTP},
	}
	if _, err := host.Run(ctx, r); err != nil {
		return node.Plan{}, err
	}
	return host.PlanOffline(ctx, node.Request{Goal: node.Inspect, ConfigPath: r.ConfigPath})
}

func startGate(ctx context.Context, configPath string) (stop func(), err error) {
	g, err := gate.Start(configPath, "", slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = g.Run(ctx, nil) }) // if the gate fails, the report's rows say so
	return func() {
		cancel()
		running.Wait()
	}, nil
}

func runProbe(c *config.Config, situation string, want probe.Outcome) node.Finding {
	finding := node.Finding{Caller: "healthprobe", Target: "gate", Request: "check, " + situation, Result: node.Fail}
	target, err := probe.ParseTarget("gate://" + c.Gate.Listen.Addr + "?type=server")
	if err != nil {
		finding.What = err.Error()
		return finding
	}
	checker := probe.Checker{
		Target: target, Credentials: probe.IdentityDir(c.Identities[0].Dir), Timeout: probe.DefaultTimeout,
	}
	result := checker.Check()
	finding.What = fmt.Sprintf("exit %d, %s", result.Outcome, result)
	if result.Outcome == want {
		finding.Result = node.Pass
		finding.What = fmt.Sprintf("exit %d, %s", want, want)
	}
	return finding
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
