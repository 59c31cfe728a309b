package nomadconfig_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAHostWhoseOnlyLoopbackIsIPv6(t *testing.T) {
	t.Parallel()
	// Nomad listens for HTTP on IPv6 only if the host had 127.0.0.1 when it started.
	for name, startsFirst := range map[string]bool{"Nomad on both families": true, "Nomad on IPv4": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := rig.NewLAN(t).Join(t)
			agent := rig.NewNomad(t, rig.NomadOptions{})
			rig.Write(t, filepath.Join(agent.ConfigDir, "v6.hcl"), `bind_addr = "::" advertise { http = "::1" rpc = "::1" serf = "::1" }`)
			start := func() {
				agent.Process = host.Inside(t, rig.Command(rig.Peer(t, "nomad"), "agent", "-config", agent.ConfigDir)).Start(t)
				agent.Await(t, "Nomad starts", agent.Logged("Nomad agent started"))
			}
			want := network.HostPort{Host: "::1", Port: agent.HTTP}
			if startsFirst {
				start()
			}
			host.Inside(t, rig.Command(rig.Peer(t, "ip"), "address", "delete", "127.0.0.1/8", "dev", "lo")).Must(t)
			if !startsFirst {
				start()
				want.Host = host.IP
			}
			for listen, target := range map[string]string{"": "gate://[::1]:4649", "[::]:4700": "gate://[::1]:4700", "0.0.0.0:4701": "gate://[::1]:4701"} {
				n := rig.NewNode(t, agent)
				n.GateAddress = listen
				host.Inside(t, n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", "http")).Must(t)
				rig.Contains(t, rig.Read(t, filepath.Join(n.Dir, "relay.env")), target, want.String())
				gate := host.Inside(t, rig.Program(t, "healthgate", "--config", n.Config)).Start(t)
				gate.Await(t, "the agent is healthy", host.Inside(t, rig.Program(t, "healthprobe", "check", "--identity", n.Identity, target)).ExitsWith(t, 0))
			}
		})
	}
}
