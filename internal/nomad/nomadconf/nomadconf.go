package nomadconf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// An Agent is what healthcert needs to know of a Nomad agent.
type Agent struct {
	Name           string
	Region         nomad.Region
	Server, Client bool
	// Local is where this machine reaches the agent. Advertised is what the agent tells others.
	Local, Advertised nomad.Endpoints
	// MayRegisterAt are the addresses that the agent's services can have in Consul. One with no
	// host stands for every address of this machine, for a listener that is bound to them all.
	MayRegisterAt []network.HostPort
	// BindHost is the address to which the HTTP listener is bound, as in "0.0.0.0".
	BindHost string
	TLS      TLS
	Consul   Consul
	// Chroot holds the paths that a client puts in the chroot of each task of the exec and java drivers.
	Chroot []string
	// Warnings name what the operator set and healthcert does not follow.
	Warnings []string
}

// A Service is one registration that Nomad makes for itself in Consul.
type Service struct {
	Name     string
	Listener nomad.Listener
	Tags     []string
	Endpoint network.HostPort
	Mode     nomad.Mode
}

// Services returns what the agent registers when auto_advertise is on.
func (a Agent) Services() []Service {
	var services []Service
	add := func(name string, listener nomad.Listener, mode nomad.Mode) {
		services = append(services, Service{
			Name:     name,
			Listener: listener,
			Tags:     slices.Concat([]string{string(listener)}, a.Consul.Tags),
			Endpoint: a.Advertised.Of(listener),
			Mode:     mode,
		})
	}
	if a.Server {
		add(a.Consul.ServerService, nomad.HTTP, nomad.Server)
		add(a.Consul.ServerService, nomad.RPC, nomad.Server)
		add(a.Consul.ServerService, nomad.Serf, nomad.Server)
	}
	if a.Client {
		add(a.Consul.ClientService, nomad.HTTP, nomad.Client)
	}
	return services
}

// Load reads the agent's settings as Nomad does: the files and directories in
// order, then the flags. It leaves out the files in skipped.
func (l Launch) Load(skipped ...string) (Agent, error) {
	files, err := configFiles(l.Config, skipped)
	if err != nil {
		return Agent{}, err
	}
	merged := settings{workingDir: {text: l.Dir}}
	for _, path := range files {
		text, err := readfile.Foreign(path, readfile.MaxConfig)
		if err != nil {
			return Agent{}, err
		}
		s, err := parse(path, text)
		if err != nil {
			return Agent{}, err
		}
		merged.merge(s)
	}
	merged.merge(l.flagSettings())
	merged.addVariables(l.Env, "Nomad's environment")
	var unreadable error
	if l.Env == nil {
		// The file may be root's alone, which must not stop another user's "healthcert status".
		unreadable = merged.addEnvironment(l.Config)
	}
	a, err := merged.agent()
	a.Consul.EnvironmentErr = unreadable
	return a, err
}

func configFiles(paths, skipped []string) ([]string, error) {
	isSkipped := func(path string) bool { return slices.Contains(skipped, path) }
	var files []string
	for _, path := range slices.DeleteFunc(slices.Clone(paths), isSkipped) {
		names, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		files = append(files, slices.DeleteFunc(names, isSkipped)...)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("there is no .hcl or .json file in Nomad's config, %q", paths)
	}
	return files, nil
}

// filesAt returns path if it is a file. For a directory it returns the files that Nomad would read, in Nomad's order.
func filesAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read Nomad's config: %w", err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read Nomad's config: %w", err)
	}
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		isConfig := filepath.Ext(name) == ".hcl" || filepath.Ext(name) == ".json"
		isEditorLock := strings.HasPrefix(name, ".#")
		if isConfig && !isEditorLock && !entry.IsDir() {
			names = append(names, filepath.Join(path, name))
		}
	}
	return names, nil
}

func (s settings) agent() (Agent, error) {
	hostname, _ := os.Hostname() // an empty name is refused where it is used
	a := Agent{
		Name:     s.text("name", hostname),
		Server:   s.boolean("server.enabled", false),
		Client:   s.boolean("client.enabled", false),
		TLS:      s.tls(),
		Warnings: s.consulWarnings(),
	}
	if !a.Server && !a.Client {
		return Agent{}, errors.New("Nomad's config enables neither server nor client")
	}
	if a.Client {
		a.Chroot = s.chroot()
	}
	var err error
	if a.Region, err = nomad.ParseRegion(s.text("region", "global")); err != nil {
		return Agent{}, err
	}
	if a.Consul, err = s.consul(); err != nil {
		return Agent{}, err
	}
	err = s.readAddresses(&a)
	return a, err
}

// workingDir is the key under which Launch.Dir is kept among the settings.
const workingDir key = "WORKING DIRECTORY"

// path returns a setting as an absolute path. Nomad resolves a relative path against its working directory. Where
// that is unknown, path tries the config file's directory, our working directory, and /, where systemd starts Nomad.
func (s settings) path(k key) string {
	v := s[k]
	if v.text == "" || filepath.IsAbs(v.text) {
		return v.text
	}
	if dir := s[workingDir].text; dir != "" {
		return filepath.Join(dir, v.text)
	}
	var candidates []string
	for _, dir := range []string{filepath.Dir(v.file), ".", "/"} {
		path, _ := filepath.Abs(filepath.Join(dir, v.text))
		if _, err := os.Stat(path); err == nil {
			return path
		}
		candidates = append(candidates, path)
	}
	return candidates[0]
}
