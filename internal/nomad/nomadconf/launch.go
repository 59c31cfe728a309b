package nomadconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// A Launch is how a Nomad agent is started. It holds no secret, so that set-up can store it.
type Launch struct {
	// Config holds the -config paths, in order.
	Config []string `json:"nomad_config"`
	// Flags holds the other flags that matter to healthcert, by name.
	Flags map[string]string `json:"nomad_flags,omitempty"`
	// Env holds the variables that matter. If it is nil, they come from the nomad.env beside the config.
	Env map[string]string `json:"nomad_env,omitzero"`
	// Dir is the working directory, or "" if it is unknown.
	Dir string `json:"nomad_dir,omitempty"`
}

// commandLine names the source of a setting that comes from a flag.
const commandLine = "Nomad's command line"

// A flag of "nomad agent" overrides one setting of the config.
type flag struct {
	setting key
	// isSwitch is true for a flag that needs no value.
	isSwitch bool
}

func followedFlags() map[string]flag {
	return map[string]flag{
		"bind":                       {"bind_addr", false},
		"node":                       {"name", false},
		"region":                     {"region", false},
		"server":                     {"server.enabled", true},
		"client":                     {"client.enabled", true},
		"consul-address":             {"consul.address", false},
		"consul-auto-advertise":      {"consul.auto_advertise", true},
		"consul-ca-file":             {"consul.ca_file", false},
		"consul-cert-file":           {"consul.cert_file", false},
		"consul-key-file":            {"consul.key_file", false},
		"consul-client-service-name": {"consul.client_service_name", false},
		"consul-server-service-name": {"consul.server_service_name", false},
		"consul-ssl":                 {"consul.ssl", true},
		"consul-verify-ssl":          {"consul.verify_ssl", true},
	}
}

// ErrNoAgent means that a process is not a Nomad agent and has started none, or that this user may not inspect it.
var ErrNoAgent = errors.New("no Nomad agent can be seen")

// LaunchOf returns how the agent with a process ID was started. The process may also be a script that started it.
func LaunchOf(pid int) (Launch, error) {
	process, err := procfs.NewProc(pid)
	if pid == 0 || err != nil {
		return Launch{}, ErrNoAgent
	}
	args, _ := process.CmdLine() // a process that has just ended has none
	if len(args) < 2 || args[1] != "agent" {
		return launchOfChild(pid)
	}
	env, envErr := process.Environ()
	dir, dirErr := process.Cwd()
	err = errors.Join(envErr, dirErr)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
		return Launch{}, ErrNoAgent
	}
	if err != nil {
		return Launch{}, fmt.Errorf("inspecting Nomad's process %d: %w", pid, err)
	}
	return ParseLaunch(args[2:], env, dir)
}

func launchOfChild(pid int) (Launch, error) {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", pid)) // on failure, no child is seen
	for word := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(word)
		if launch, err := LaunchOf(child); !errors.Is(err, ErrNoAgent) {
			return launch, err
		}
	}
	return Launch{}, ErrNoAgent
}

// ParseLaunch reads the words after "nomad agent", and the environment as NAME=value pairs.
// With an error it still returns the -config paths, which show whose agent this is.
func ParseLaunch(args, env []string, dir string) (l Launch, err error) {
	l = Launch{Flags: map[string]string{}, Env: map[string]string{}, Dir: dir}
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			continue // the value of a flag that does not matter
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		known, isFollowed := followedFlags()[name]
		switch {
		case name == "dev" || strings.HasPrefix(name, "dev-"):
			err = fmt.Errorf("Nomad runs with -%s, whose built-in settings healthcert does not follow", name)
			continue
		case !isFollowed && name != "config":
			continue
		case !hasValue && known.isSwitch:
			value = "true"
		case !hasValue && i+1 < len(args):
			i++
			value = args[i]
		}
		l.addFlag(name, value)
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		keepVariable(l.Env, name, value)
	}
	return l, err
}

// addFlag records -config or one of the followedFlags.
func (l *Launch) addFlag(name, value string) {
	switch {
	case name != "config":
		l.Flags[name] = value
	case filepath.IsAbs(value):
		l.Config = append(l.Config, filepath.Clean(value))
	default:
		l.Config = append(l.Config, filepath.Join(l.Dir, value))
	}
}

// flagSettings returns what the flags set, to be merged after every file.
func (l Launch) flagSettings() settings {
	s := settings{}
	for name, value := range l.Flags {
		s[followedFlags()[name].setting] = setting{text: value, file: commandLine}
		if strings.HasPrefix(name, "consul-") {
			s[consulMentioned] = setting{text: "true"}
		}
	}
	return s
}
