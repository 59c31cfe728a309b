//go:build system && linux

package deploy_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	configFile = "/etc/healthcert/healthcert.hcl"
	// The machines run Debian, whose /bin/sh is not in rpm's database.
	rpm = "rpm --force-debian --nodeps"
)

// A packageTest holds a machine with a running Nomad and Consul server, on which the package is tried.
type packageTest struct {
	*rig.Machine
	ca     rig.Cert
	consul *rig.Consul
	// older and newer are packages in the machine, without their extensions.
	older, newer string
}

// Each step starts from the state that the one before left.
func TestSystemPackage(t *testing.T) {
	p := packageTest{Machine: rig.NewMachine(t, rig.NewLAN(t), "node-1"), ca: rig.NomadCA(t)}
	for version, path := range map[string]*string{"1.0.0": &p.older, "1.0.1": &p.newer} {
		built := release(t, version)
		upload(t, p.Machine, built+".rpm")
		*path = strings.TrimSuffix(upload(t, p.Machine, built+".deb"), ".deb")
	}
	installAgents(t, p.Machine, p.ca)
	makeServer(t, p.Machine)
	deliverAgentCert(t, p.Machine, p.ca.NomadCert(t, "server"))
	deliver(t, p.Machine, "/root/ca-key.pem", rig.Read(t, p.ca.KeyFile))
	p.Boot(t)
	p.Sh(t, "systemctl enable --now consul nomad")
	p.consul = p.Consul(t)
	rig.Eventually(t, "Nomad registers itself", p.unchecked)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the deb does the main job", p.mainJob},
		{"man pages and completions", p.manuals},
		{"the gate is confined", p.gateIsConfined},
		{"the gate follows the agent's key", p.gateFollowsKey},
		{"an upgrade keeps identity and config", func(t *testing.T) {
			p.upgrade(t, p.fromTheManual(t, p.newer).Block(t, "Install the newer package", "sh"))
		}},
		{"the page on troubleshooting", p.troubleshoot},
		{"a hook reloads a unit", p.hook},
		{"relay and heartbeat, with odd paths", p.daemons},
		{"removing keeps the node in DNS", p.removeDeb},
		{"the rpm", p.rpm},
		{"first boot's arguments", p.firstBootArguments},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// checked succeeds if Nomad is in DNS and our checks pass: two on each of three services, and
// the heartbeat's own.
func (p *packageTest) checked() error {
	return errors.Join(p.consul.Passing(7)(), p.consul.Resolves("http.nomad", 4646)())
}

// unchecked succeeds if Nomad is in DNS by its own registration, with no check.
func (p *packageTest) unchecked() error {
	return errors.Join(p.consul.API().Answers("/v1/agent/services", "_nomad-server-")(), p.consul.Passing(0)(), p.consul.Resolves("http.nomad", 4646)())
}

// enrol runs bootstrap, and takes the steps that it prints.
func (p *packageTest) enrol(t *testing.T) {
	p.Command(t, "healthcert", "bootstrap", "--ca-key", "/root/ca-key.pem").
		Exits(t, 0, "systemctl enable --now", "healthgate", "healthprobe-heartbeat")
	p.Sh(t, "systemctl enable --now healthgate healthcert healthprobe-heartbeat")
	rig.Eventually(t, "verify passes", p.Command(t, "healthcert", "verify").ExitsWith(t, 0))
	rig.Eventually(t, "the checks pass", p.checked)
}

// fromTheManual returns the page on installing, with one of the packages in place of a new build.
func (p *packageTest) fromTheManual(t *testing.T, pkg string) *rig.Page {
	page := rig.OpenPage(t, "install.md", p.ca)
	page.Replacements = []string{"dist/healthcert_*_linux_amd64", pkg, "rpm --upgrade", rpm + " --upgrade"}
	return page
}

func (p *packageTest) mainJob(t *testing.T) {
	p.Sh(t, p.fromTheManual(t, p.older).Block(t, "Install the deb", "sh"))
	for _, program := range programs {
		p.Command(t, program, "--version").Exits(t, 0, "1.0.0")
	}
	rig.Must(t, inState(t, p.Machine, "inactive", "healthgate", "healthcert", "healthcert-bootstrap")())
	p.enrol(t)
	p.Sh(t, "systemctl kill --signal=STOP nomad")
	rig.Eventually(t, "the frozen agent leaves DNS", p.consul.Resolves("nomad"))
	p.Sh(t, "systemctl kill --signal=CONT nomad")
	rig.Eventually(t, "it returns", p.checked)
}

func (p *packageTest) manuals(t *testing.T) {
	for program, flag := range map[string]string{"healthcert": "--ca-key FILE", "healthgate": "--copy-to DIR", "healthprobe": "--identity DIR"} {
		page := p.Command(t, "man", "--warnings", program).Exits(t, 0, flag)
		rig.Equal(t, page.Stderr, "")
	}
	rig.Contains(t, p.Sh(t, `fish -c 'complete -C "healthcert boot"; complete -C "healthcert bootstrap --dry"; complete -C "healthprobe check --live"'`), "bootstrap", "--dry-run", "--liveness")
	// zsh completes only at a terminal.
	const typeInZsh = `zmodload zsh/zpty; zpty z zsh -f
zpty -w z 'autoload compinit; compinit -u -D; echo RE""ADY'; zpty -r z seen '*READY*'
zpty -n -w z "$1"$'\t'$'\001''echo GO""T '$'\005'' E""ND'$'\n'; zpty -r z seen '*GOT*END*'; print -r -- "${seen##*GOT}"`
	for typed, want := range map[string]string{"healthcert boot": "bootstrap", "healthcert bootstrap --dry": "--dry-run", "healthprobe check --live": "--liveness", "healthgate --copy-t": "--copy-to"} {
		p.Command(t, "timeout", "60", "zsh", "-fc", typeInZsh, "zsh", typed).Exits(t, 0, want)
	}
}

func (p *packageTest) gateIsConfined(t *testing.T) {
	pid := property(t, p.Machine, "healthgate", "MainPID")
	rig.Equal(t, p.Sh(t, `ps -o user:32= -p "$1"`, pid), "healthgate")
	rig.Contains(t, p.Sh(t, `cat "/proc/$1/status"`, pid), "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "Seccomp:\t2")
	deliver(t, p.Machine, "/var/lib/healthcert/secrets/token", "secret")
	p.Sh(t, "healthcert revoke --serial 0badc0de")

	asGate := func(script, path string) rig.Cmd {
		return p.Command(t, "nsenter", "--target", pid, "--mount", "setpriv", "--reuid=healthgate", "--regid=healthgate", "--clear-groups", "sh", "-c", script, "sh", path)
	}
	const read, write = `cat "$1" >/dev/null`, `true >>"$1" || exit 1`
	for _, path := range []string{"/var/lib/healthcert/delegate/key.pem", "/var/lib/healthcert/secrets/token", "/var/lib/healthcert/consul/key.pem", "/etc/nomad.d/tls/agent-key.pem"} {
		p.Sh(t, read, path)
		asGate(read, path).Exits(t, 1, "Permission denied")
	}
	for _, path := range []string{configFile, "/var/lib/healthcert/denied", "/var/lib/healthcert/consul/cert.pem", "/run/healthgate-keys/ca.pem"} {
		asGate(read, path).Must(t)
		asGate(write, path).Exits(t, 1, "cannot create")
	}
	asGate(write, "/run/healthgate/own").Must(t)
	asGate(read, "/run/healthgate-keys/agent.pem").Must(t)
	for _, user := range []string{"consul", "healthprobe"} {
		p.Command(t, "runuser", "-u", user, "cat", "/run/healthgate-keys/agent.pem").Exits(t, 1, "Permission denied")
	}
}

func (p *packageTest) gateFollowsKey(t *testing.T) {
	pid, port, next := property(t, p.Machine, "healthgate", "MainPID"), p.Expose(t, 4649), p.ca.NomadCert(t, "server")
	follows := rig.Presents(rig.Loopback(port), rig.TLSConfig(p.ca.Pool(), identityOf(t, p.Machine)), next)
	rig.Fails(t, follows(), "presents the serial")
	deliverAgentCert(t, p.Machine, next)
	rig.Eventually(t, "the gate has the new certificate", follows)

	p.Sh(t, "systemctl reload healthgate; systemctl restart healthgate-keys")
	rig.Eventually(t, "the gate reloads", logged(t, p.Machine, "healthgate", "reloading on request"))
	rig.Must(t, follows())
	rig.Equal(t, property(t, p.Machine, "healthgate", "MainPID"), pid)
	rig.Eventually(t, "the checks pass", p.checked)
}

func (p *packageTest) upgrade(t *testing.T, script string) {
	rig.Write(t, p.Path(configFile), rig.Read(t, p.Path(configFile))+"# Ours.\n")
	files := func() string {
		return rig.Snapshot(t, p.Path("/etc/healthcert"), p.Path("/var/lib/healthcert/consul/current/"), p.Path("/etc/consul.d"), p.Path("/etc/nomad.d"))
	}
	before, key, nomad := files(), identityOf(t, p.Machine), property(t, p.Machine, "nomad", "MainPID")
	p.Sh(t, script)
	for _, unit := range []string{"healthgate", "healthgate-keys", "healthcert", "healthprobe-heartbeat"} {
		p.Command(t, "/proc/"+property(t, p.Machine, unit, "MainPID")+"/exe", "--version").Exits(t, 0, "1.0.1")
	}
	rig.Eventually(t, "the checks pass", p.checked)
	rig.Equal(t, files(), before)
	rig.Equal(t, identityOf(t, p.Machine).Leaf().Equal(key.Leaf()), true)
	rig.Equal(t, property(t, p.Machine, "nomad", "MainPID"), nomad)
	rig.Equal(t, p.Sh(t, "systemctl is-enabled healthgate healthcert"), "enabled\nenabled")
}

func (p *packageTest) troubleshoot(t *testing.T) {
	output := p.Sh(t, rig.OpenPage(t, "troubleshooting.md", p.ca).Block(t, "Where to look", "sh"))
	rig.Contains(t, output, "This node is well", "valid", "msg=serving")
}

func (p *packageTest) hook(t *testing.T) {
	rig.Write(t, p.Path("/etc/systemd/system/reader.service"), `[Service]
User=consul
ExecStart=/bin/sleep infinity
ExecReload=/bin/sh -c "cat /var/lib/healthcert/reader/combined.pem >/dev/null && echo read a new key"
`)
	p.Sh(t, "systemctl start reader")
	original := rig.Read(t, p.Path(configFile))
	rig.Write(t, p.Path(configFile), original+`
identity "reader" {
  role     = "metrics"
  ttl      = "6s"
  group    = "consul"
  on_renew = ["systemctl", "reload", "reader"]
}
`)
	reloads := func() int { return strings.Count(p.Sh(t, "journalctl --output=cat --unit reader"), "read a new key") }
	reaches := func(want int) func() error {
		return func() error {
			if got := reloads(); got < want {
				return fmt.Errorf("%d reloads, want %d", got, want)
			}
			return nil
		}
	}
	p.Sh(t, "systemctl reload healthcert")
	rig.Eventually(t, "the service renews and reloads", reaches(2))

	p.Sh(t, "systemctl disable --now healthcert; rm -r /var/lib/healthcert/reader; journalctl --sync")
	before := reloads()
	p.Sh(t, "systemctl enable --now healthcert-renew.timer")
	rig.Eventually(t, "the timer renews and reloads", reaches(before+1))
	rig.Eventually(t, "its pass ends", inState(t, p.Machine, "inactive", "healthcert-renew.service"))
	rig.Equal(t, property(t, p.Machine, "healthcert-renew.service", "Result"), "success")

	rig.Write(t, p.Path(configFile), original)
	p.Sh(t, "systemctl disable --now healthcert-renew.timer; systemctl enable --now healthcert")
}

func (p *packageTest) daemons(t *testing.T) {
	const dir = "/var/lib/healthcert/" + odd
	rig.Edit(t, p.Path(configFile), `"/var/lib/healthcert/consul"`, hclString(dir))
	use := func(checker string, flags ...string) {
		args := []string{"healthcert", "bootstrap", "--checker", checker}
		p.Command(t, append(args, flags...)...).Must(t)
	}
	runsWithOddPath := func(unit string) {
		pid := property(t, p.Machine, unit, "MainPID")
		rig.Equal(t, p.Sh(t, `ps -o user:32= -p "$1"`, pid), "healthprobe")
		rig.Contains(t, p.Sh(t, `cat "/proc/$1/cmdline"`, pid), "\x00"+dir+"\x00")
	}
	use("consul", "--gate-listen", "unix:///run/healthgate/gate.sock")
	rig.Edit(t, p.Path(configFile), "gate {\n", "gate {\n  socket_group = \"healthprobe\"\n")
	rig.Write(t, p.Path("/etc/systemd/system/healthgate.service.d/group.conf"), "[Service]\nSupplementaryGroups=healthprobe\n")
	p.Sh(t, "systemctl daemon-reload; systemctl reload healthcert; systemctl restart healthgate healthprobe-heartbeat")
	rig.Equal(t, p.Sh(t, "stat --format='%G %a' /run/healthgate/gate.sock"), "healthprobe 660")
	runsWithOddPath("healthprobe-heartbeat")
	rig.Eventually(t, "the checks pass", p.checked)

	use("http", "--relay-listen", "127.0.0.1:4652")
	p.Sh(t, "systemctl enable --now healthprobe-relay")
	runsWithOddPath("healthprobe-relay")
	relay := rig.Client{Base: "http://" + rig.Loopback(p.Expose(t, 4652))}
	rig.Eventually(t, "the relay answers", relay.Answers("/", "healthy"))

	// The next step removes the package from a node with a heartbeat.
	use("consul")
	rig.Eventually(t, "the checks pass", p.checked)
}

// remove removes the package, which must leave Nomad running and in DNS.
func (p *packageTest) remove(t *testing.T, command string) {
	identity := rig.Snapshot(t, p.Path("/var/lib/healthcert/delegate"), p.Path(configFile))
	nomad := property(t, p.Machine, "nomad", "MainPID")
	rig.Must(t, p.checked())
	stopPolling := rig.Throughout(t, "the agent is in DNS", p.consul.Resolves("http.nomad", 4646))
	p.Sh(t, command)
	rig.Equal(t, property(t, p.Machine, "nomad", "MainPID"), nomad)
	rig.Eventually(t, "the node is in DNS by Nomad's own registration", p.unchecked)
	stopPolling()
	rig.Equal(t, p.Sh(t, `find /etc/nomad.d /etc/consul.d /etc/systemd /usr/bin -name '*health*'; ps -eo comm= | grep ^health || true`), "")
	rig.Equal(t, rig.Snapshot(t, p.Path("/var/lib/healthcert/delegate"), p.Path(configFile)), identity)
}

// removeDeb removes the package once as the manual says, and once with a config that no longer loads.
func (p *packageTest) removeDeb(t *testing.T) {
	rig.Must(t, os.RemoveAll(p.Path("/etc/systemd/system/healthgate.service.d")))
	p.remove(t, p.fromTheManual(t, p.older).Block(t, "Remove the package", "sh"))
	p.Sh(t, `dpkg --purge healthcert; test ! -e /var/lib/healthcert; test ! -e /etc/healthcert; dpkg --install "$1.deb"`, p.newer)
	p.enrol(t)
	rig.Write(t, p.Path(configFile), "broken {")
	p.remove(t, "dpkg --remove healthcert")
	p.Sh(t, "dpkg --purge healthcert")
}

func (p *packageTest) rpm(t *testing.T) {
	p.Sh(t, p.fromTheManual(t, p.older).Block(t, "Install the rpm", "sh"))
	p.enrol(t)
	p.upgrade(t, rpm+" --upgrade "+p.newer+".rpm")
	p.remove(t, rpm+" --erase healthcert")

	// The release needed this file to leave Nomad running. It now changes nothing.
	p.Sh(t, rpm+` --install "$1.rpm"; touch /etc/healthcert/never-restart-nomad`, p.newer)
	p.enrol(t)
	p.remove(t, rpm+" --erase healthcert")
}

// firstBootArguments checks that bootstrap gets each line as one argument, by the error that names it.
func (p *packageTest) firstBootArguments(t *testing.T) {
	p.Sh(t, `dpkg --install "$1.deb"`, p.newer)
	firstBoot := p.Command(t, "env", "HEALTHCERT_PATIENCE=0", "/usr/lib/healthcert/first-boot")
	firstBoot.Exits(t, 1, "bootstrap.args is missing")

	args := p.Path("/etc/healthcert/bootstrap.args")
	for name, saved := range rig.Saved("# Ours.\n--nomad-config=/" + odd + "\n\n--state-dir\n/* é\\n\n") {
		rig.Write(t, args, saved)
		got := firstBoot.Exits(t, 1, "not enrolled").Stdout
		if want := `move that directory to /* é\n first`; !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	rig.Write(t, args, "--nomad-config=/"+odd+"\n")
	firstBoot.Exits(t, 1, "/"+odd+": no such file")
	rig.Must(t, os.Chmod(args, 0o666))
	rig.Lacks(t, firstBoot.Exits(t, 1, "writable by nobody else").Stdout, "wrote")
	rig.Write(t, args, strings.Repeat("--node=a\n", 8000))
	rig.Lacks(t, firstBoot.Exits(t, 1, "at most 64 KiB").Stdout, "wrote")
	rig.Write(t, args, "--dry-run\n")
	rig.Lacks(t, firstBoot.Exits(t, 1, "--dry-run has no place").Stdout, "wrote")

	// With no argument at all, first boot chooses a node CA, the checker consul and its group.
	p.Sh(t, `dpkg --purge healthcert; dpkg --install "$1.deb"`, p.newer)
	rig.Write(t, args, "# The defaults.\n")
	firstBoot.Must(t)
	rig.Eventually(t, "the heartbeat's checks pass", p.consul.Passing(7))
	rig.Eventually(t, "verify passes", p.Command(t, "healthcert", "verify").ExitsWith(t, 0))
}
