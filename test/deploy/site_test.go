//go:build system && linux

package deploy_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/test/rig"
)

// packageDir holds the packages that the tests have built. All tests share them, since a build is slow.
var packageDir string

func TestMain(m *testing.M) {
	var err error
	if packageDir, err = os.MkdirTemp("", "healthcert-packages"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(packageDir)
	m.Run()
}

// release builds the packages of one version for this machine alone, as "make
// dist" would, and returns the path of their files without the extension.
func release(t *testing.T, version string) string {
	t.Helper()
	return buildPackages(t, version, rig.Root)
}

// earlierRelease is release for a commit in git history. Its version is below 1.0.0.
func earlierRelease(t *testing.T, r rig.Release) string {
	t.Helper()
	return buildPackages(t, fmt.Sprintf("0.%d.0", slices.Index(rig.Releases(), r)+1), func() string {
		source := filepath.Join(rig.Dir(t), "source")
		rig.Command("git", "clone", "--quiet", "--no-checkout", rig.Root(), source).Must(t)
		rig.Command("git", "checkout", "--quiet", string(r)).In(source).Must(t)
		return source
	})
}

// buildPackages builds a version from the directory that checkOut returns, unless an earlier test has.
func buildPackages(t *testing.T, version string, checkOut func() string) string {
	t.Helper()
	dist := filepath.Join(packageDir, version)
	built := filepath.Join(dist, "healthcert_"+version+"_linux_"+runtime.GOARCH)
	if _, err := os.Stat(built + ".deb"); err == nil {
		return built
	}
	source := checkOut()
	config := rig.Read(t, filepath.Join(source, ".goreleaser.yaml"))
	config = regexp.MustCompile(`targets: .*`).ReplaceAllString(config, "targets: [linux_"+runtime.GOARCH+"]")
	path := rig.Write(t, dist+".yaml", fmt.Sprintf("%s\ndist: %q\n", config, dist))
	rig.Command(rig.Peer(t, "goreleaser"), "release", "--snapshot", "--clean", "--skip=sign,sbom", "--config", path).
		With("VERSION="+version, "COMMIT_DATE=2020-01-01T00:00:00Z", "COMMIT_TIMESTAMP=1577836800").In(source).Must(t)
	return built
}

// install installs the deb of the packages that release has built.
func install(t *testing.T, m *rig.Machine, packages string) {
	t.Helper()
	m.Sh(t, `dpkg --install "$1"`, upload(t, m, packages+".deb"))
}

func upload(t *testing.T, m *rig.Machine, file string) string {
	t.Helper()
	path := "/root/" + filepath.Base(file)
	rig.Write(t, m.Path(path), rig.Read(t, file))
	return path
}

// installAgents gives a machine that is off the users and units of Nomad's and
// Consul's own packages, with the config that all nodes share.
func installAgents(t *testing.T, m *rig.Machine, ca rig.Cert) {
	t.Helper()
	for name, start := range map[string]string{"nomad": "-config /etc/nomad.d", "consul": "-config-dir /etc/consul.d"} {
		m.Offline("/usr/sbin/useradd", "--system", name).Must(t)
		rig.Write(t, m.Path("/etc/systemd/system/"+name+".service"), fmt.Sprintf(`[Unit]
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User=%[1]s
StateDirectory=%[1]s
ExecStart=/usr/local/bin/%[1]s agent %[2]s
ExecReload=/bin/kill -HUP $MAINPID
KillSignal=SIGINT
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
`, name, start))
	}
	rig.Write(t, m.Path("/etc/consul.d/consul.hcl"), `
data_dir             = "/var/lib/consul"
bind_addr            = "{{ GetInterfaceIP \"eth0\" }}"
disable_update_check = true
disable_host_node_id = true
performance { raft_multiplier = 1 }
`)
	rig.Write(t, m.Path("/etc/nomad.d/tls/ca.pem"), rig.Read(t, ca.CertFile))
	rig.Write(t, m.Path("/etc/nomad.d/nomad.hcl"), `
data_dir             = "/var/lib/nomad/data"
disable_update_check = true

advertise {
  http = "{{ GetInterfaceIP \"eth0\" }}"
  rpc  = "{{ GetInterfaceIP \"eth0\" }}"
  serf = "{{ GetInterfaceIP \"eth0\" }}"
}

client {
  network_interface = "eth0"
  cpu_total_compute = 2000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = "/etc/nomad.d/tls/ca.pem"
  cert_file              = "/etc/nomad.d/tls/agent.pem"
  key_file               = "/etc/nomad.d/tls/agent-key.pem"
}
`)
	m.Offline("sh", "-ec", "chown -R nomad: /etc/nomad.d; chmod 700 /etc/nomad.d").Must(t)
}

func makeServer(t *testing.T, m *rig.Machine) {
	t.Helper()
	rig.Write(t, m.Path("/etc/consul.d/role.hcl"), "server = true\nbootstrap_expect = 1\n")
	rig.Write(t, m.Path("/etc/nomad.d/role.hcl"), "server {\n  enabled = true\n  bootstrap_expect = 1\n}\n")
}

// makeClient leaves Nomad to find its server in Consul.
func makeClient(t *testing.T, m, server *rig.Machine) {
	t.Helper()
	rig.Write(t, m.Path("/etc/consul.d/role.hcl"), fmt.Sprintf("retry_join = [%q]\nretry_interval = \"1s\"\n", server.IP))
	rig.Write(t, m.Path("/etc/nomad.d/role.hcl"), "client {\n  enabled = true\n}\n")
}

// deliver puts a secret in place with one rename. Only its directory's owner can read it.
func deliver(t *testing.T, m *rig.Machine, path, secret string) {
	t.Helper()
	path = m.Path(path)
	rig.Must(t, os.WriteFile(path+".new", []byte(secret), 0o600))
	rig.Command("chown", "--reference="+filepath.Dir(path), path+".new").Must(t)
	rig.Must(t, os.Rename(path+".new", path))
}

func deliverAgentCert(t *testing.T, m *rig.Machine, cert rig.Cert) {
	t.Helper()
	deliver(t, m, "/etc/nomad.d/tls/agent.pem", rig.Read(t, cert.CertFile))
	deliver(t, m, "/etc/nomad.d/tls/agent-key.pem", rig.Read(t, cert.KeyFile))
}

func property(t *testing.T, m *rig.Machine, unit, name string) string {
	t.Helper()
	return m.Sh(t, `systemctl show --value --property "$1" "$2"`, name, unit)
}

// inState returns a check that every unit is in the state.
func inState(t *testing.T, m *rig.Machine, state string, units ...string) func() error {
	return func() error {
		for _, unit := range units {
			if got := property(t, m, unit, "ActiveState"); got != state {
				return fmt.Errorf("%s is %s, want %s", unit, got, state)
			}
		}
		return nil
	}
}

// logged returns a check that a unit has printed the text since the boot.
func logged(t *testing.T, m *rig.Machine, unit, text string) func() error {
	return func() error {
		if log := m.Sh(t, `journalctl --boot --output=cat --unit "$1"`, unit); !strings.Contains(log, text) {
			return fmt.Errorf("%q is not in:\n%s", text, log)
		}
		return nil
	}
}

// killNomad kills the agent, and keeps systemd from starting it again.
func killNomad(t *testing.T, m *rig.Machine) {
	t.Helper()
	rig.Write(t, m.Path("/etc/systemd/system/nomad.service.d/once.conf"), "[Service]\nRestart=no\n")
	m.Sh(t, "systemctl daemon-reload; systemctl kill --signal=KILL nomad")
}

// verifies returns a check that "healthcert verify" passes.
func verifies(t *testing.T, m *rig.Machine) func() error {
	return m.Command(t, "healthcert", "verify").ExitsWith(t, 0)
}

func identityOf(t *testing.T, m *rig.Machine) rig.Cert {
	t.Helper()
	return rig.LoadIdentity(t, m.Path("/var/lib/healthcert/consul"))
}

func hclString(text string) string {
	return string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes())
}
