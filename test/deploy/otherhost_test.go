//go:build system && linux

package deploy_test

import (
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// installCheckers gives a machine that is off HAProxy and Prometheus, with the users, units and config of Debian's
// packages. It starts neither.
func installCheckers(t *testing.T, m *rig.Machine) {
	t.Helper()
	tree := inRepo(".peers/debian")
	if _, err := os.Stat(tree + "/lib/systemd/system/haproxy.service"); err != nil {
		rig.Missing(t, `Debian's haproxy and prometheus are not unpacked in .peers; run "make peers": %v`, err)
	}
	const copyFiles = `cp -r --parents usr/sbin/haproxy usr/bin/prometheus etc/haproxy etc/default/haproxy \
  etc/default/prometheus usr/share/prometheus "$1"
cp lib/systemd/system/haproxy.service lib/systemd/system/prometheus.service "$1/usr/lib/systemd/system"
find usr/lib -name 'libopentracing*' -exec cp --no-dereference --parents {} "$1" ';'`
	rig.Command("sh", "-ec", copyFiles, "sh", m.Path("/")).In(tree).Must(t)
	m.Offline("sh", "-ec", `for name in haproxy prometheus; do
  /usr/sbin/useradd --system --user-group $name
  install -d -o $name -g $name /var/lib/$name
done
mkdir /var/lib/haproxy/dev`).Must(t)
	rig.Write(t, m.Path("/etc/tmpfiles.d/haproxy.conf"), "d /run/haproxy 2775 haproxy haproxy -\n")
}

// The host lb-1 has no agent. Its operator names no group, and only includes the generated files.
func (n liveNode) servesAnotherHost(t *testing.T) {
	n.Sh(t, "healthcert up --delegate /root/delegate --gate-listen 0.0.0.0:4649 "+
		"--allow health=lb-1 --allow metrics=lb-1 --allow jwks=lb-1")
	lb := rig.NewMachine(t, n.lan, "lb-1")
	installCheckers(t, lb)
	// HAProxy's own page shows what its checks find. nbsrv would be 0 in a worker that a reload is stopping.
	rig.Write(t, lb.Path("/etc/haproxy/haproxy.cfg"), rig.Read(t, lb.Path("/etc/haproxy/haproxy.cfg"))+`
frontend status
  bind 127.0.0.1:8404
  monitor-uri /
  monitor fail unless { srv_is_up(nomad-servers/`+n.IP+`:4649) }
`)
	rig.Write(t, lb.Path("/etc/default/haproxy"), `EXTRAOPTS="-f /etc/healthcert/haproxy.cfg"`+"\n")
	rig.Write(t, lb.Path("/etc/default/prometheus"), `ARGS="--config.file=/etc/healthcert/prometheus.yml"`+"\n")
	rig.Write(t, lb.Path("/etc/agent-ca.pem"), rig.Read(t, n.ca.CertFile))
	rig.Program(t, "healthcert", "delegate", "--ca-cert", n.ca.CertFile, "--ca-key", n.ca.KeyFile,
		"--node", "lb-1", "--out", lb.Path("/root/lb-1")).Must(t)
	lb.Boot(t)
	install(t, lb, release(t, "1.0.0"))

	gate := n.IP + ":4649"
	t.Log(lb.Sh(t, `healthcert up --agent-ca /etc/agent-ca.pem --delegate /root/lb-1 --gate "$1"
healthcert up --checker prometheus --gate "$1"
healthcert up --checker jwks --gate "$1"`, gate))
	rig.Equal(t, checkers(t, lb), "haproxy prometheus jwks")

	// With a lifetime of seconds, the checkers start with a certificate that expires during the test.
	config := regexp.MustCompile(`(?m)^ *ttl *=.*\n`).ReplaceAllString(rig.Read(t, lb.Path(configFile)), "")
	config = regexp.MustCompile(`(?m)^identity .*\{\n`).ReplaceAllString(config, "${0}  ttl = \"12s\"\n")
	rig.Write(t, lb.Path(configFile), config)
	lb.Sh(t, "systemctl stop healthcert; healthcert issue; systemctl start healthcert haproxy prometheus")
	for unit, user := range map[string]string{"haproxy": "root", "prometheus": "prometheus"} {
		rig.Equal(t, lb.Sh(t, `ps -o user:32= -p "$1"`, property(t, lb, unit, "MainPID")), user)
	}
	const theirProcesses = "systemctl show --property MainPID haproxy prometheus healthprobe-jwks healthcert"
	processes := lb.Sh(t, theirProcesses)

	client := func(port int) rig.Client { return rig.Client{Base: "http://" + rig.Loopback(lb.Expose(t, port))} }
	haproxy, prometheus, publisher := client(8404), client(9090), client(653)
	servesKeys := publisher.Answers("/.well-known/jwks.json", `"kid"`)
	holds := func(query string) func() error {
		return prometheus.Answers("/api/v1/query?query="+url.QueryEscape(query), `"value"`)
	}
	rig.Eventually(t, "HAProxy and the publisher work", rig.All(haproxy.Answers("/"), servesKeys))
	stopPolling := rig.Throughout(t, "HAProxy and the publisher work", rig.All(haproxy.Answers("/"), servesKeys))
	rig.Eventually(t, "Prometheus scrapes", holds("up == 1"))
	awaitRenewals(t, lb, 3, "haproxy", "prometheus", "jwks")
	rig.Must(t, holds("min_over_time(up[1h]) == 1")())
	stopPolling()
	rig.Lacks(t, lb.Sh(t, "journalctl --output=cat --unit haproxy"), " is DOWN")
	// In these containers any user may take any port, of which the publisher rightly warns.
	const logs = `journalctl --output=cat --unit healthprobe-jwks --unit healthcert | grep -v ip_unprivileged_port_start`
	rig.Lacks(t, lb.Sh(t, logs), "WARN", "ERROR")
	rig.Equal(t, lb.Sh(t, theirProcesses), processes)
	rig.Must(t, verifies(t, lb)())

	// The control: without its hook, HAProxy keeps a certificate until that expires.
	rig.Write(t, lb.Path(configFile), regexp.MustCompile(`(?m)^ *on_renew *=.*\n`).ReplaceAllString(config, ""))
	lb.Sh(t, "systemctl restart healthcert")
	lb.Command(t, "healthcert", "verify").Exits(t, 1, "on_renew")
	rig.Eventually(t, "HAProxy drops the backend", logged(t, lb, "haproxy", " is DOWN"))
	rig.Fails(t, haproxy.Answers("/")(), "503")

	// A connection that is kept alive could hide an expired certificate, and a new gate has none.
	n.Sh(t, "systemctl restart healthgate")
	scrapesAgain := holds(fmt.Sprintf("up == 1 and timestamp(up) > %d", time.Now().Unix()+1))
	rig.Eventually(t, "Prometheus and the publisher connect again", rig.All(scrapesAgain, servesKeys))
}

// awaitRenewals waits until each identity has been renewed so many times, and its present certificate has expired.
func awaitRenewals(t *testing.T, m *rig.Machine, count int, labels ...string) {
	t.Helper()
	seen := map[string][]*x509.Certificate{}
	rig.Eventually(t, "the identities are renewed", func() error {
		var waiting []string
		for _, label := range labels {
			leaf := rig.LoadIdentity(t, m.Path("/var/lib/healthcert/"+label)).Leaf()
			if !slices.ContainsFunc(seen[label], leaf.Equal) {
				seen[label] = append(seen[label], leaf)
			}
			if len(seen[label]) <= count || time.Now().Before(seen[label][0].NotAfter) {
				waiting = append(waiting, fmt.Sprintf("%s was renewed %d times", label, len(seen[label])-1))
			}
		}
		if len(waiting) > 0 {
			return fmt.Errorf("so far, %s", strings.Join(waiting, ", and "))
		}
		return nil
	})
}
