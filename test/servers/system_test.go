//go:build system && linux

package servers_test

import (
	"os"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestSystemRunsThePagesUnit(t *testing.T) {
	rig.NeedRoot(t)
	m := rig.NewMachine(t, rig.NewLAN(t), "consul-1")
	ca := rig.NewCA(t)
	cert := ca.Agent(t, "server.dc1.consul")
	page := server{heading: "Consul", address: "127.0.0.1:8501", serverCAFile: ca.CertFile, clientCA: ca}.openPage(t)
	rig.Must(t, os.CopyFS(m.Path("/root/work"), os.DirFS(page.Dir)))
	rig.Command("cp", rig.Binary(t, "healthprobe"), m.Path("/usr/bin")).Must(t)
	rig.Write(t, m.Path("/root/work/consul.pem"), rig.Read(t, cert.CertFile))
	rig.Write(t, m.Path("/root/work/consul-key.pem"), rig.Read(t, cert.KeyFile))
	rig.Write(t, m.Path("/root/work/consul.hcl"), `
disable_update_check = true
ca_file              = "/root/work/client-ca.pem"
cert_file            = "/root/work/consul.pem"
key_file             = "/root/work/consul-key.pem"
verify_incoming      = true
ports {
  http  = -1
  https = 8501
}
`)
	m.Boot(t)
	page.Launcher = m.Command(t, "env", "--chdir=/root/work").Args
	page.Replacements = append(page.Replacements, "10.0.0.1", "127.0.0.1")
	page.Follow(t, prepare...)
	page.Follow(t, "Consul")

	relay := rig.Loopback(m.Expose(t, 28501))
	rig.Must(t, relayAnswers(relay, 503, "unhealthy")())
	m.Sh(t, "systemd-run consul agent -dev -config-file /root/work/consul.hcl")
	rig.Eventually(t, "the relay passes", relayAnswers(relay, 200, "healthy"))
	rig.Contains(t, m.Sh(t, "journalctl --sync; journalctl -u health-relay@consul"), "refuses connections")

	const showProcess = "systemctl show --property=MainPID --value health-relay@consul"
	process := m.Sh(t, showProcess)
	rig.Equal(t, m.Sh(t, "stat --format=%u /proc/"+process) != "0", true)

	m.Sh(t, "kill -KILL "+process)
	rig.Eventually(t, "systemd starts the relay again", relayAnswers(relay, 200, "healthy"))
	rig.Equal(t, m.Sh(t, showProcess) != process, true)

	// Vault's arguments have quotes, which systemd must hand on as the page means them.
	m.Sh(t, "cp --archive /var/lib/health-relay/consul /var/lib/health-relay/vault")
	page.Replacements = []string{"10.0.0.1", "127.0.0.1"}
	page.Follow(t, "Vault")
	arguments := m.Sh(t, `tr '\0' '\n' </proc/$(systemctl show --property=MainPID --value health-relay@vault)/cmdline`)
	rig.Contains(t, arguments, "--expect-body\n"+`"standby":false|"ha_connection_healthy":true`+"\n")
}
