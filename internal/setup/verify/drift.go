package verify

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// A drift is the result of comparing one file that set-up wrote with what it would write now.
type drift struct {
	path string
	// found names each difference.
	found []string
	// err is set if the file could not be compared.
	err    error
	remedy string
}

// Drift returns a warning for each of set-up's files that no longer fits Nomad's
// config. It asks no server, and passes over a file that is gone or that this user may not read.
func Drift(c *config.Config) (warnings []string) {
	setup, err := record.LoadSetup(c, record.Choices{})
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return []string{"cannot compare this node's set-up with Nomad's config: " + err.Error()}
	}
	for _, d := range (node{c, setup}).drifts() {
		if d.err == nil && len(d.found) > 0 {
			warnings = append(warnings, d.judge().Detail)
		}
	}
	return warnings
}

// drifts compares each file that set-up wrote, starting with our config. A node that was set up by hand has none.
func (n node) drifts() []drift {
	if n.Checker == "" || n.AgentGuessed {
		return nil
	}
	return append([]drift{n.configDrift()}, n.checkerDrift()...)
}

func (d drift) judge() Check {
	c := row("disk", "compare "+filepath.Base(d.path))
	switch {
	case errors.Is(d.err, fs.ErrPermission):
		return c.withResult(Unknown, "%v; run this as root", d.err)
	case d.err != nil:
		return c.withResult(Fail, "%v; %s", d.err, d.remedy)
	case len(d.found) > 0:
		return c.withResult(Fail, "%s is out of date: %s; %s", d.path, strings.Join(d.found, "; "), d.remedy)
	}
	return c.withResult(Pass, "it fits Nomad's config")
}

// configDrift compares our config with Nomad's.
func (n node) configDrift() drift {
	ours, theirs := n.config.Agent, n.Agent
	var suites []string // left empty where Nomad keeps its default, which is the gate's too
	for _, id := range ours.TLSCipherSuites {
		if theirs.TLS.CipherSuites != nil {
			suites = append(suites, tls.CipherSuiteName(id))
		}
	}
	d := drift{path: n.config.Path, remedy: "once Nomad runs on that config, run " + n.setUpAgain()}
	for _, diff := range differences(
		difference{"address", ours.Address.String(), theirs.Local.HTTP.String()},
		difference{"region", ours.Region.String(), theirs.Region.String()},
		difference{"ca_file", filepath.Clean(ours.CAFile), filepath.Clean(theirs.TLS.CAFile)},
		difference{"cert_file", filepath.Clean(ours.CertFile), filepath.Clean(theirs.TLS.CertFile)},
		difference{"key_file", filepath.Clean(ours.KeyFile), filepath.Clean(theirs.TLS.KeyFile)},
		difference{"tls_min_version", map[uint16]string{tls.VersionTLS12: "tls12", tls.VersionTLS13: "tls13"}[ours.TLSMinVersion], cmp.Or(theirs.TLS.MinVersion, "tls12")},
		difference{"tls_cipher_suites", strings.Join(suites, ","), strings.Join(theirs.TLS.CipherSuites, ",")},
	) {
		d.found = append(d.found, fmt.Sprintf("agent.%s is %s, and Nomad's config has %s", diff.what, diff.first, diff.second))
	}
	return d
}

// checkerDrift compares the checker's files: the Consul file, and the settings of the heartbeat or the relay.
func (n node) checkerDrift() (drifts []drift) {
	spec := n.spec()
	if spec.DefinesServices {
		d := drift{path: n.consulFilePath(), remedy: "run " + n.setUpAgain() + `, and then "consul reload"`}
		have, readErr := n.readConsulFile()
		text, renderErr := spec.Render(n.forChecker())
		want, parseErr := parseConsulFile(text)
		d.found, d.err = compareConsulFiles(have, want), cmp.Or(readErr, renderErr, parseErr)
		drifts = append(drifts, d)
	}
	for _, spec := range n.daemonSpecs() {
		daemon := spec.Daemon
		d := drift{path: filepath.Join(filepath.Dir(n.config.Path), daemon.EnvFileName()), remedy: "run " + n.setUpAgain()}
		if !n.Up {
			d.remedy += `, and then "systemctl restart ` + daemon.Unit() + `"`
		}
		have, readErr := readfile.Text(d.path, readfile.MaxConfig)
		want, renderErr := daemon.EnvFile(n.forSpec(spec))
		d.found, d.err = compareEnvFiles(string(have), string(want)), cmp.Or(readErr, renderErr)
		// The heartbeat's variables come from Nomad's environment file, which may be root's alone.
		if slices.ContainsFunc(n.Agent.Warnings, func(w string) bool { return strings.HasSuffix(w, fs.ErrPermission.Error()) }) && spec.Kind.Attaches() {
			d.err = fmt.Errorf("Nomad's environment file: %w", fs.ErrPermission)
		}
		drifts = append(drifts, d)
	}
	return drifts
}

// roleOf says which of an agent's services s is, as in "server rpc". It returns "" for any other service.
func roleOf(s consul.Service) string {
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		// Nomad puts the operator's own tags after the listener's.
		if len(s.Tags) > 0 && heartbeat.IsAgentService(s.ID, mode) {
			return string(mode) + " " + s.Tags[0]
		}
	}
	return ""
}

// compareRegistrations names how the agent's services in have differ from those that Nomad's config calls for.
func compareRegistrations(have, want []consul.Service) (found []string) {
	for _, w := range want {
		i := slices.IndexFunc(have, func(h consul.Service) bool { return roleOf(h) == roleOf(w) })
		if i < 0 {
			found = append(found, fmt.Sprintf("it lacks the %s service, which Nomad's config enables", roleOf(w)))
			continue
		}
		for _, d := range compareServices(have[i], w) {
			found = append(found, fmt.Sprintf("the %s service's %s is %s, and Nomad's config has %s", roleOf(w), d.what, d.first, d.second))
		}
	}
	for _, h := range have {
		if !slices.ContainsFunc(want, func(w consul.Service) bool { return roleOf(h) == roleOf(w) }) {
			found = append(found, fmt.Sprintf("it has the %s service, which Nomad's config does not enable", roleOf(h)))
		}
	}
	return found
}

// configuredServices returns what the agent would register if it started now.
func configuredServices(agent nomadconf.Agent) (services []consul.Service) {
	for _, s := range agent.Services() {
		services = append(services, consul.Service{ID: heartbeat.AgentPrefix(s.Mode), Service: s.Name, Address: s.Endpoint.Host, Port: s.Endpoint.Port, Tags: s.Tags})
	}
	return services
}

func compareConsulFiles(have, want []fileService) []string {
	registered := func(services []fileService) (out []consul.Service) {
		for _, s := range services {
			out = append(out, s.asRegistered())
		}
		return out
	}
	found := compareRegistrations(registered(have), registered(want))
	for _, w := range want {
		if i := slices.IndexFunc(have, func(h fileService) bool { return h.ID == w.ID }); i >= 0 && len(found) == 0 && have[i].checkTarget() != w.checkTarget() {
			found = append(found, fmt.Sprintf("a check has %q in place of %q", have[i].checkTarget(), w.checkTarget()))
		}
	}
	return found
}

// compareEnvFiles names the settings that are in only one of two versions of a daemon's EnvironmentFile.
func compareEnvFiles(have, want string) (found []string) {
	// A setting is a flag with its value, a target, or a variable.
	setting := regexp.MustCompile(`--[a-z-]+( [^-" ][^" ]*)?|\bgate[+a-z]*://[^"' ]+|(?m)^CONSUL_\w+=.*$`)
	onlyIn := func(a, b string) string {
		others := setting.FindAllString(b, -1)
		return strings.Join(slices.DeleteFunc(setting.FindAllString(a, -1), func(s string) bool { return slices.Contains(others, s) }), " ")
	}
	modes := func(text string) string {
		if match := regexp.MustCompile(`\?type=(server|client)`).FindStringSubmatch(text); match != nil {
			return "a " + match[1] + " alone"
		}
		return "both server and client"
	}
	if modes(have) != modes(want) {
		return []string{fmt.Sprintf("it checks %s, and Nomad's config enables %s", modes(have), modes(want))}
	}
	if extra := onlyIn(have, want); extra != "" {
		found = append(found, "it has "+extra)
	}
	if missing := onlyIn(want, have); missing != "" {
		found = append(found, "it should have "+missing)
	}
	if len(found) == 0 && have != want {
		found = append(found, "its text is not what set-up would write now")
	}
	return found
}
