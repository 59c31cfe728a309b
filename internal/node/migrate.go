package node

// This file moves a node from a retired checker to the checker consul. The move goes one way only.
//
// consul-script and consul-http defined the agent's services in a file of Consul's, and a drop-in stopped Nomad from
// registering them. Nomad registers itself only when it starts. So that file stays until then, as a stand-in with
// TCP checks alone, which keeps the agent in DNS without any of our programs. consul-ttl needs no stand-in.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/render"
)

const (
	// reloadWait is how long Consul may take to load a file once it has been told to.
	reloadWait         = 10 * time.Second
	reloadPollInterval = 50 * time.Millisecond
)

// A Migration is what the record keeps of a retired checker.
type Migration struct {
	// Retired is the retired checker, until "healthcert up" has moved the node.
	Retired render.Kind `json:"retired_checker,omitempty"`
	// ServicesFile is our file in Consul's directory, and DropIn our file in Nomad's.
	ServicesFile string `json:"stand_in,omitempty"`
	DropIn       string `json:"drop_in,omitempty"`
}

// A StandIn is the state of those two files. It is zero if the node has neither.
type StandIn struct {
	// Path is "" if the file in Consul's directory is gone.
	Path string
	// IsPending is true while Consul may still run the retired checker's checks.
	IsPending bool
}

// StandInCheckID returns the ID of the one check that the stand-in file gives a service.
func StandInCheckID(serviceID string) string { return serviceID + "-port" }

// noteRetired takes a retired checker's two files out of a record of format 1.
func (r *Record) noteRetired(kind render.Kind) {
	r.Retired = kind
	for _, path := range r.Files {
		switch filepath.Ext(path) {
		case ".json":
			r.ServicesFile = path
		case ".hcl":
			r.DropIn = path
		}
	}
	r.Files = without(r.Files, r.ServicesFile, r.DropIn)
}

// movesToConsul reports whether this command replaces a retired checker. Only "up" may replace one that is in use.
func (s Spec) movesToConsul() bool {
	isInUse := s.Stored.DropIn != "" || len(s.Stored.Files) > 0
	return s.Stored.Retired != "" && (s.Goal == Up || !isInUse)
}

// checkTTLChecksCanGo refuses to stop the heartbeat of consul-ttl while Consul is silent. Any of its
// earlier checks that Consul still has would run out, and take a healthy agent out of DNS.
func (s Spec) checkTTLChecksCanGo(f Facts) error {
	if s.Retired != "consul-ttl" || !s.stopsAll() || f.Consul.Err == nil || !f.Have.Units[HeartbeatUnit].Active {
		return nil
	}
	return problemf(
		`run this again once Consul answers, or if it is gone for good, first "systemctl stop healthprobe-heartbeat"`,
		"the checks of consul-ttl cannot be removed: %w", f.Consul.Err)
}

// keepRetired keeps the files of a retired checker that the command does not replace. This release cannot render
// those files, so keepRetired refuses any change to the node apart from its issuer.
func (want *State) keepRetired(s Spec, f Facts) error {
	if s.Retired == "" || s.Stored.Config == nil {
		return nil
	}
	// Render the config with the stored issuer, so that whatever differs is another change.
	s.IdentityCA = s.storedIdentityCA()
	f.Issuer = IssuerFacts{Remote: s.Stored.Config.Issuer, IsNodeCA: s.hadNodeCA()}
	file, _, err := configFile(s, f)
	removed, added := render.Compare(s.Stored.ConfigText, file.Text)
	changed := slices.DeleteFunc(slices.Concat(added, removed), func(setting string) bool {
		return strings.HasPrefix(setting, "tls_") // the first release did not write these
	})
	if len(s.Checkers) > len(s.Stored.Checkers) || s.ConsulTokenFile != s.Stored.ConsulTokenFile {
		changed = append(changed, "a checker or a token")
	}
	if err == nil && len(changed) > 0 {
		fix := "run " + s.Command("healthcert", "up") + " with these flags, which moves the node to the checker consul"
		err = usagef(fix, "this node has the retired checker %s, so bootstrap may change only its issuer, and not %s",
			s.Retired, changed[0])
	}
	want.Files = f.Have.Files
	return err
}

func (want *State) desireStandIn(s Spec, f Facts) {
	want.Record.Retired = s.Retired
	if s.Goal == Purge {
		want.Record.Retired = ""
	}
	keepsRetired := s.Retired != "" && !s.stopsAll()
	if s.Goal == Inspect || keepsRetired {
		return
	}
	want.StandIn.IsPending = false
	want.Record.DropIn = ""
	if f.StandInCanGo || want.StandIn.Path == "" {
		want.StandIn = StandIn{}
		want.Record.ServicesFile = ""
	}
}

// retiresChecker reports whether the way from one State to the other replaces a retired checker's checks.
func retiresChecker(have, want State) bool { return have.StandIn.IsPending && !want.StandIn.IsPending }

func diffStandIn(have, want State) []Change {
	if retiresChecker(have, want) {
		return []Change{{Action: RetireChecker, Target: have.StandIn.Path}}
	}
	return nil
}

// servicesFile is our file in Consul's config directory.
type servicesFile struct {
	Services []fileService `json:"services"`
}

type fileService struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Tags    []string          `json:"tags"`
	Address string            `json:"address,omitempty"`
	Port    int               `json:"port"`
	Meta    map[string]string `json:"meta,omitempty"`
	// Token stays in the file, for Consul alone.
	Token  string      `json:"token,omitempty"`
	Checks []fileCheck `json:"checks"`
}

type fileCheck struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	TCP      string `json:"tcp,omitempty"`
	Interval string `json:"interval"`
	Timeout  string `json:"timeout"`
	// Status holds until the check first runs. Consul's default, critical, would leave a gap in DNS.
	Status string `json:"status,omitempty"`
}

// readServicesFile reads our file in Consul's directory. It follows no link, since the user consul may own dir.
func readServicesFile(dir *os.Root, name string) (file servicesFile, info fs.FileInfo, err error) {
	info, err = dir.Lstat(name)
	if err != nil {
		return file, nil, err
	}
	if !info.Mode().IsRegular() {
		return file, nil, errors.New("it is not a regular file")
	}
	opened, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return file, nil, err
	}
	defer opened.Close()
	now, err := opened.Stat()
	if err != nil || !os.SameFile(info, now) {
		return file, nil, errors.New("it was replaced just now")
	}
	text, err := io.ReadAll(io.LimitReader(opened, int64(readfile.MaxConfig)))
	if err != nil {
		return file, nil, err
	}
	return file, info, json.Unmarshal(readfile.Decode(text), &file)
}

// definedServices returns the services in the file at path, or none if that cannot be read.
func definedServices(path string) []fileService {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil
	}
	defer dir.Close()
	file, _, _ := readServicesFile(dir, filepath.Base(path)) // loadStandIn reports the error
	return file.Services
}

func observeStandIn(m Migration) StandIn {
	// The record keeps the drop-in until Consul has loaded the stand-in.
	found := StandIn{IsPending: m.DropIn != ""}
	if _, err := os.Lstat(m.ServicesFile); err == nil {
		found.Path = m.ServicesFile
	}
	return found
}

// runsRetiredChecks reports whether Consul shows a check of the retired checker.
// Such a check has the same ID as its service.
func runsRetiredChecks(local consul.Registry, services []fileService) bool {
	return slices.ContainsFunc(services, func(s fileService) bool { return local.Checks[s.ID].CheckID != "" })
}

// observeStandInInConsul finds out whether Consul has loaded the stand-in, and whether that is still needed.
func observeStandInInConsul(ctx context.Context, m Migration, f *Facts) {
	if f.Have.StandIn.Path == "" {
		return
	}
	standIns := definedServices(m.ServicesFile)
	f.Have.StandIn.IsPending = f.Have.StandIn.IsPending || runsRetiredChecks(f.Consul.Local, standIns)
	// If neither Consul nor Nomad runs, as in an image, the agent is not in DNS and needs no stand-in.
	if consul.IsDown(f.Consul.Err) && f.KnowsNomad() {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		f.StandInCanGo = probe.Handshake(ctx, f.Agent.Local.HTTP.String()).State == probe.AgentExited
		return
	}
	byNomad := map[string]consul.Service{}
	for id, s := range f.Consul.Local.Services {
		if strings.HasPrefix(id, consul.NomadPrefix) {
			byNomad[id] = s
		}
	}
	isReplaced := len(standIns) > 0
	isNeeded := false
	for _, s := range standIns {
		isReplaced = isReplaced && hasService(byNomad, s.Name, s.Port)
		isNeeded = isNeeded || isAloneInDNS(ctx, f.Consul.Reader, s, byNomad)
	}
	// If Nomad was restarted with another service name or port, the services in its config count instead.
	hasConfigured := len(f.Agent.Services()) > 0
	for _, s := range f.Agent.Services() {
		hasConfigured = hasConfigured && hasService(byNomad, s.Name, s.Endpoint.Port)
	}
	f.StandInCanGo = (isReplaced || hasConfigured) && !isNeeded
}

// hasService reports whether one of the services has this name and port.
func hasService(services map[string]consul.Service, name string, port int) bool {
	for _, s := range services {
		if s.Service == name && s.Port == port {
			return true
		}
	}
	return false
}

// isAloneInDNS reports whether a stand-in passes in the catalog while Nomad's own service on that port
// does not. That is so for some seconds after Nomad starts, since its own checks start as critical.
func isAloneInDNS(
	ctx context.Context, way consul.Options, standIn fileService, byNomad map[string]consul.Service,
) bool {
	var instances []consul.Instance
	err := way.Use(func(client *consul.Client) (err error) {
		instances, err = client.Instances(ctx, standIn.Name)
		return err
	})
	if err != nil { // it is safer to keep the stand-in
		return true
	}
	var standInPasses, nomadPasses bool
	for _, i := range instances {
		fails := slices.ContainsFunc(i.Checks, func(c consul.Check) bool { return c.Status != consul.Passing })
		if fails || i.Service.Port != standIn.Port {
			continue
		}
		own, isByNomad := byNomad[i.Service.ID]
		if i.Service.ID == standIn.ID && i.Service.Address == standIn.Address {
			standInPasses = true
		}
		if isByNomad && i.Service.Address == own.Address {
			nomadPasses = true
		}
	}
	return standInPasses && !nomadPasses && hasService(byNomad, standIn.Name, standIn.Port)
}

// retire makes our Consul file a stand-in, if it is still there, and then removes or empties Nomad's drop-in.
func (a *applier) retire(ctx context.Context, path string) error {
	if path != "" {
		if err := a.loadStandIn(ctx, path); err != nil {
			return err
		}
	}
	dropIn := a.plan.Spec.Stored.DropIn
	if dropIn == "" || isMissing(dropIn) {
		return nil
	}
	paths := a.plan.Facts.Launch.Config
	namesOnlyItsDir := slices.Contains(paths, filepath.Dir(dropIn)) && !slices.Contains(paths, dropIn)
	if namesOnlyItsDir {
		printAction(a.Out, "removed", dropIn)
		return removeFile(dropIn)
	}
	// Nomad's command line may name the file itself, and Nomad would not start without it.
	dir, err := os.OpenRoot(filepath.Dir(dropIn))
	if err != nil {
		return err
	}
	defer dir.Close()
	const comment = "# Delete this file once Nomad's command line does not name it.\n"
	printAction(a.Out, "emptied", dropIn)
	a.steps = append(a.steps, "Take "+dropIn+" out of Nomad's command line, if it is there, and then delete it")
	return atomicfile.WriteIn(dir, atomicfile.File{
		Name: filepath.Base(dropIn), Data: []byte(comment), Mode: 0o644, Group: os.Getegid(),
	})
}

func (a *applier) loadStandIn(ctx context.Context, path string) error {
	services, isNew, err := rewriteAsStandIn(path, a.plan.Facts.Agent)
	if err != nil {
		return problemf("delete it, restart Nomad, and run this again", "%s cannot be made a stand-in: %w", path, err)
	}
	a.wroteStandIn = true
	if isNew {
		printAction(a.Out, "wrote", "the stand-in "+path)
	}
	// If Consul cannot be reloaded from here, the operator may have done that since an earlier run wrote the file.
	mayBeLoaded := !isNew && !runsRetiredChecks(a.plan.Facts.Consul.Local, services)
	err = a.reloadConsul(ctx, services)
	if err != nil && !mayBeLoaded {
		return problemf(`run "consul reload", and then this command again`,
			"Consul still runs the retired checker's checks, and could not be reloaded: %w", err)
	}
	return nil
}

// rewriteAsStandIn gives each service in the file a TCP check alone. isNew is false if it had that already.
func rewriteAsStandIn(path string, agent nomadconf.Agent) (services []fileService, isNew bool, err error) {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, false, err
	}
	defer dir.Close()
	file, info, err := readServicesFile(dir, filepath.Base(path))
	if err != nil {
		return nil, false, err
	}
	// As Nomad's own checks do, these dial the bind address, since a node behind NAT cannot reach the advertised one.
	bound := map[network.HostPort]network.HostPort{
		agent.Advertised.HTTP: agent.Local.HTTP,
		agent.Advertised.RPC:  agent.Local.RPC,
		agent.Advertised.Serf: agent.Local.Serf,
	}
	for i, s := range file.Services {
		registered := network.HostPort{Host: s.Address, Port: s.Port}
		check := fileCheck{
			ID: StandInCheckID(s.ID), Name: "Nomad port", TCP: cmp.Or(bound[registered], registered).String(),
			Interval: "1s", Timeout: "5s", Status: consul.Passing,
		}
		isNew = isNew || !slices.Equal(s.Checks, []fileCheck{check})
		file.Services[i].Checks = []fileCheck{check}
	}
	if !isNew {
		return file.Services, false, nil
	}
	text, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return nil, false, err
	}
	_, gid := ownerOf(info)
	standIn := atomicfile.File{Name: info.Name(), Data: append(text, '\n'), Mode: info.Mode().Perm(), Group: gid}
	return file.Services, true, atomicfile.WriteIn(dir, standIn)
}

// reloadConsul reloads a running Consul, through systemd or else through Consul's API.
// It then waits until Consul has dropped the retired checks.
func (a *applier) reloadConsul(ctx context.Context, services []fileService) (err error) {
	seen := a.plan.Facts.Consul
	isReloaded := a.Systemd.IsActive(ctx, ConsulUnit) && a.Systemd.Reload(ctx, ConsulUnit) == nil
	if !isReloaded && consul.IsDown(seen.Err) && a.plan.Facts.KnowsNomad() {
		return nil // Consul reads the file when it starts
	}
	for _, way := range seen.Ways {
		if !isReloaded {
			err = way.Use((*consul.Client).Reload)
			isReloaded = err == nil
		}
	}
	if !isReloaded {
		return err
	}
	// A reload through systemd returns before Consul has read the file.
	deadline := time.Now().Add(reloadWait)
	for runsRetiredChecks(seen.read(ctx).Local, services) {
		if time.Now().After(deadline) {
			return errors.New("it did not load the file, and its log says why")
		}
		time.Sleep(reloadPollInterval)
	}
	printAction(a.Out, "reloaded", "Consul")
	return nil
}

// removeStandIn removes the file, and takes its services out of Consul without a reload.
func (a *applier) removeStandIn(ctx context.Context, path string) error {
	services := definedServices(path)
	if err := removeFile(path); err != nil {
		return err
	}
	for _, s := range services {
		isOurs := strings.HasPrefix(s.ID, consul.CheckPrefix) // the user consul may have edited the file
		if isOurs && !a.deregister(ctx, s.ID) {
			a.steps = append(a.steps, "Reload Consul, which still has the stand-in's services: consul reload")
			break
		}
	}
	return nil
}

// deregister tries each token until one removes a service. It reports whether that worked, or Consul is not running.
func (a *applier) deregister(ctx context.Context, serviceID string) bool {
	for _, way := range a.plan.Facts.Consul.Ways {
		err := way.Use(func(client *consul.Client) error { return client.DeregisterService(ctx, serviceID) })
		if err == nil || consul.IsDown(err) {
			return true
		}
	}
	return false
}
