//go:build system && linux

package deploy_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// Nothing listens at Consul's default address, and /etc/nomad.d alone would lead "up" astray.
func TestSystemUpFollowsNomadsUnit(t *testing.T) {
	packages, n := release(t, "1.0.0"), newLiveNode(t)
	consulCA := rig.NewCA(t)
	consulCert := consulCA.Agent(t, "server.dc1.consul")
	rig.Write(t, n.Path("/etc/consul-ca.pem"), rig.Read(t, consulCA.CertFile))
	rig.Write(t, n.Path("/etc/consul.d/cert.pem"), rig.Read(t, consulCert.CertFile))
	rig.Write(t, n.Path("/etc/consul.d/key.pem"), rig.Read(t, consulCert.KeyFile))
	rig.Write(t, n.Path("/etc/consul.d/ports.hcl"), `
cert_file = "/etc/consul.d/cert.pem"
key_file  = "/etc/consul.d/key.pem"
ports {
  http  = 8510
  https = 8511
}
`)
	n.consul.Address = rig.Loopback(n.Expose(t, 8510))
	rig.Write(t, n.Path("/etc/site.hcl"), "ports {\n  http = 5646\n}\n")
	n.Boot(t)
	n.Sh(t, "systemctl start consul")
	install(t, n.Machine, packages)

	for _, c := range []struct {
		name, flags, variables string
		region                 string
		// Each of the services is in DNS at the port. checks counts ours in Consul.
		services     []string
		port, checks int
	}{
		{
			name:   "flags",
			flags:  "-config=/etc/site.hcl -consul-address 127.0.0.1:8510 -region west -client -bind=" + n.IP,
			region: "west", services: []string{"http.nomad", "nomad-client"}, port: 5646, checks: 9,
		},
		{
			name:      "variables",
			variables: "CONSUL_HTTP_ADDR=127.0.0.1:8511 CONSUL_HTTP_SSL=true CONSUL_CACERT=/etc/consul-ca.pem",
			region:    "global", services: []string{"http.nomad"}, port: 4646, checks: 7,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Cleanup(func() { n.Sh(t, "healthcert down --purge; systemctl stop nomad; rm -r /var/lib/nomad/data") })
			rig.Write(t, n.Path("/etc/systemd/system/nomad.service.d/launch.conf"), fmt.Sprintf(
				"[Service]\nEnvironment=%s\nExecStart=\nExecStart=/usr/local/bin/nomad agent -config /etc/nomad.d %s\n",
				c.variables, c.flags))
			deliverAgentCert(t, n.Machine, n.ca.Agent(t, "server."+c.region+".nomad"))
			n.Sh(t, "systemctl daemon-reload; systemctl start nomad")
			var inDNS, outOfDNS []func() error
			for _, service := range c.services {
				inDNS = append(inDNS, n.consul.Resolves(service, c.port))
				outOfDNS = append(outOfDNS, n.consul.Resolves(service))
			}
			rig.Eventually(t, "Nomad registers itself", rig.All(append(inDNS, n.unchecked)...))

			n.healthcertUp(t).Exits(t, 0, "healthcert://node-1."+c.region+".nomad/health")
			checked := rig.All(append(inDNS, n.consul.Passing(c.checks), verifies(t, n.Machine))...)
			rig.Eventually(t, "the checks pass", checked)

			killNomad(t, n.Machine)
			rig.Within(t, 10*time.Second, "the killed agent leaves DNS", rig.All(outOfDNS...))
			n.Sh(t, "systemctl stop nomad")
			n.blamesTheStoppedAgentAlone(t, c.port)

			n.Sh(t, "systemctl start nomad")
			rig.Eventually(t, "the restarted agent returns", checked)
			rig.Equal(t, checkers(t, n.Machine), "consul")
		})
	}
}

// With no process to ask, verify must remember how Nomad was started. Our files and Consul are then still right.
func (n liveNode) blamesTheStoppedAgentAlone(t *testing.T, port int) {
	t.Helper()
	var report struct {
		Checks []struct{ Target, Request, Result, Detail string }
	}
	r := n.Command(t, "healthcert", "verify", "--json").Exits(t, 1, "heartbeat.env", "it has its checks")
	rig.Must(t, json.Unmarshal([]byte(r.Stdout), &report))
	for _, row := range report.Checks {
		switch {
		case row.Result == "fail":
			rig.Contains(t, row.Detail, fmt.Sprint(":", port), "systemctl start nomad")
		case row.Target == "disk" && row.Result != "pass":
			t.Errorf("%s: %s", row.Request, row.Detail)
		}
	}
}
