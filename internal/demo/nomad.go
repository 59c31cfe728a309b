package demo

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

const (
	nomadConfigFile = "nomad.hcl"
	// logBytesShown is how much of its log is shown for a Nomad that does not start.
	logBytesShown  = 2000
	maxHealthReply = 64 << 10
)

// An agent is a running Nomad, or its stand-in.
type agent struct {
	description string
	// stop kills the agent. It is safe to call twice.
	stop func()
}

// writeNomadConfig writes the config of a single server that contacts no other host.
func (d *demo) writeNomadConfig() error {
	text := fmt.Appendf(nil, `
name                 = "dev"
data_dir             = %q
bind_addr            = "127.0.0.1"
disable_update_check = true

ports {
  http = %d
  rpc  = %d
  serf = %d
}

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

server {
  enabled          = true
  bootstrap_expect = 1
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = %q
  cert_file              = %q
  key_file               = %q
}
`, d.path("data"), d.httpPort, d.rpcPort, d.serfPort,
		d.path("ca.pem"), d.path("agent.pem"), d.path("agent-key.pem"))
	return os.WriteFile(d.path(nomadConfigFile), text, 0o600)
}

// startAgent starts the Nomad on PATH and waits until it is healthy. Without one, it starts the stand-in.
func (d *demo) startAgent(ctx context.Context) (agent, error) {
	nomad, err := exec.LookPath("nomad")
	if err != nil {
		return d.startStandIn()
	}
	version, err := exec.CommandContext(ctx, nomad, "version").Output()
	if err != nil {
		return agent{}, fmt.Errorf("%s does not run: %w; take it off PATH to use the built-in stand-in", nomad, err)
	}
	name, _, _ := strings.Cut(string(version), "\n")

	var log bytes.Buffer
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, nomad, "agent", "-config", d.path(nomadConfigFile))
	cmd.Env = append(os.Environ(), "CHECKPOINT_DISABLE=1")
	cmd.Stdout, cmd.Stderr = &log, &log
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if err := cmd.Run(); err != nil {
			fmt.Fprintln(&log, err)
		}
	}()
	a := agent{description: "real " + name, stop: func() {
		kill()
		<-exited
	}}
	if err := d.awaitLeader(exited); err != nil {
		a.stop()
		endOfLog := log.Bytes()[max(log.Len()-logBytesShown, 0):]
		return agent{}, fmt.Errorf("%s did not become healthy: %w\n%s", nomad, err, endOfLog)
	}
	return a, nil
}

func (d *demo) awaitLeader(exited <-chan struct{}) error {
	deadline := time.Now().Add(time.Minute)
	for {
		err := d.askHealth(deadline)
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-exited:
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (d *demo) askHealth(deadline time.Time) error {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	tlsConfig := protocol.AgentTLS(d.agentCert, pemfile.Pool(d.ca.Leaf()), d.agentCert.Leaf().DNSNames)
	client := httpclient.New(func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, network.TCP(loopback(d.httpPort)), tlsConfig)
	})
	defer client.Close()
	reply, err := client.Do(ctx, http.MethodGet, policy.Health.Path(), http.Header{"Host": {"localhost"}}, maxHealthReply)
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("it answers %d %s", reply.Status, reply.Body)
	}
	return err
}
