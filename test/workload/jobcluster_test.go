package workload_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const jobFile = "mutual-tls.nomad.hcl"

// A jobCluster is a Nomad server and a client with ACLs on, and a Vault that gets Nomad's keys from a publisher.
type jobCluster struct {
	page *rig.Page
	// nomad is the client. It has the exec driver, whose chroot holds the files in programs.
	nomad    *rig.Nomad
	programs map[string]string
	// api has Nomad's management token.
	api       rig.Client
	vault     *rig.Vault
	serviceCA rig.Cert
	stopJobs  func()
}

func startJobCluster(t *testing.T) *jobCluster {
	rig.NeedRoot(t)
	c := &jobCluster{vault: rig.StartVault(t), serviceCA: rig.NewCA(t), programs: programs(t)}
	server := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	// This waits for the server's keys. A client that came before them would not try again for 15 s.
	publisher := startPublisherFor(t, server)
	c.nomad = rig.NewNomad(t, rig.NomadOptions{Name: "client-1", Join: server, ACL: true, Extra: chrootConfig(t, c.programs)})
	rig.Edit(t, filepath.Join(c.nomad.ConfigDir, "nomad.hcl"), `= "raw_exec"`, `= "exec"`)
	c.nomad.Start(t)
	c.nomad.AwaitHealthy(t)
	var token struct{ SecretID string }
	rig.Must(t, json.Unmarshal([]byte(server.CLI(t, "acl", "bootstrap", "-json").Must(t)), &token))
	c.api = c.nomad.API()
	c.api.Header = http.Header{"X-Nomad-Token": {token.SecretID}}
	c.stopJobs = sync.OnceFunc(func() { c.stopEveryJob(t) })
	t.Cleanup(c.stopJobs)

	c.page = rig.OpenPage(t, "workload-identity.md", c.nomad.CA)
	c.page.Env = slices.Concat(c.page.Env, c.vault.Env(), c.nomad.CLI(t).Env, []string{"NOMAD_TOKEN=" + token.SecretID})
	c.page.Replacements = []string{"https://vault.example.com:8200", c.vault.URL, lowAddress, publisher}
	c.page.Follow(t, "Point Vault at it")
	vaultPage := rig.OpenPage(t, "vault.md", c.nomad.CA)
	vaultPage.Env = c.page.Env
	vaultPage.Follow(t, "Give a mount a delegate")

	service := c.serviceCA.Agent(t, "orders.shop.internal")
	for name, source := range map[string]string{
		"vault-ca.pem": c.vault.CAFile, "service-ca.pem": c.serviceCA.CertFile,
		"orders.pem": service.CertFile, "orders-key.pem": service.KeyFile,
		jobFile: filepath.Join(rig.Root(), "deploy", "nomad", jobFile),
	} {
		rig.Write(t, filepath.Join(c.page.Dir, name), rig.Read(t, source))
	}
	return c
}

// programs returns the files of the job's programs and their libraries, by the path at which a task expects each.
func programs(t *testing.T) map[string]string {
	orders := filepath.Join(rig.Dir(t), "orders")
	rig.Command("go", "build", "-o", orders, "./testdata/orders").With("CGO_ENABLED=0").Must(t)
	files := map[string]string{}
	for inside, program := range map[string]string{
		"/usr/bin/orders": orders, "/bin/sh": "/bin/sh", "/bin/sleep": "/bin/sleep", "/bin/cat": "/bin/cat",
		"/usr/bin/healthcert": rig.Binary(t, "healthcert"), "/usr/bin/healthprobe": rig.Binary(t, "healthprobe"),
	} {
		files[inside] = program
		libraries := rig.Command("ldd", program).Run(t).Stdout // it fails for a static program
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(libraries, -1) {
			files[library] = library
		}
	}
	return files
}

// chrootConfig gives each task the programs, and one file that only root may read.
// Nomad's default would copy this machine's /usr and /etc for each task.
func chrootConfig(t *testing.T, programs map[string]string) string {
	private := filepath.Join(rig.Dir(t), "private")
	rig.Must(t, os.WriteFile(private, []byte("for root alone"), 0o600))
	config := fmt.Sprintf("client {\n  chroot_env {\n    %q = \"/etc/private\"\n", private)
	for inside, path := range programs {
		path, err := filepath.EvalSymlinks(path)
		rig.Must(t, err)
		config += fmt.Sprintf("    %q = %q\n", path, inside)
	}
	return config + "  }\n}\n"
}

// startPublisherFor returns the address of a key publisher. The page's other test has the usual port.
func startPublisherFor(t *testing.T, server *rig.Nomad) string {
	const address = "127.0.0.1:655"
	node := rig.NewNode(t, server)
	node.Bootstrap(t, "--node-ca", "--checker", "haproxy", "--allow", "jwks=vault-1").Must(t)
	node.StartGate(t)
	identity := server.CA.Identity(t, rig.Name(t, "vault-1", policy.JWKS))
	p := rig.Program(t, "healthprobe", "jwks", "--listen", address, "--ca-file", server.CAFile,
		"--cert-file", identity.CertFile, "--key-file", identity.KeyFile, "gate://"+node.GateAddress).Start(t)
	p.Await(t, "the keys are served", rig.Client{Base: "http://" + address}.Answers(keysPath, `"kid"`))
	return address
}

// restartClient kills the agent alone, as its systemd unit would. The processes that collect the tasks' logs go on.
func (c *jobCluster) restartClient(t *testing.T) {
	c.nomad.Signal(t, syscall.SIGKILL)
	c.nomad.Wait(t)
	c.nomad.Start(t)
	t.Cleanup(c.stopJobs) // before the new agent is killed
}

func (c *jobCluster) cli(t *testing.T, args ...string) rig.Cmd {
	return c.nomad.CLI(t, args...).With(c.page.Env...).In(c.page.Dir)
}

func (c *jobCluster) get(path string, reply any) error {
	body, err := c.api.Get(path)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(body), reply)
}

type allocationStatus struct {
	ID, Namespace, JobID, ClientStatus string
	TaskStates                         map[string]struct {
		State    string
		Restarts int
		Events   []struct {
			Type, DisplayMessage string
		}
	}
	AllocatedResources struct {
		Shared struct {
			Ports []struct {
				Label string
				Value int
			}
		}
	}
}

// stopEveryJob is needed because tasks outlive the agent.
func (c *jobCluster) stopEveryJob(t *testing.T) {
	var all []allocationStatus
	rig.Must(t, c.get("/v1/allocations?namespace=*", &all))
	for _, status := range all {
		a := allocation{jobCluster: c, id: status.ID}
		if t.Failed() {
			t.Logf("%+v\n%s\n%s", status, a.log("server"), a.log("health"))
		}
		_, err := c.api.OK(http.MethodDelete, "/v1/job/"+status.JobID+"?namespace="+status.Namespace, "")
		rig.Must(t, err)
	}
	for _, status := range all {
		rig.Eventually(t, "the allocation ends", allocation{jobCluster: c, id: status.ID}.hasEnded)
	}
}

// An allocation is a running copy of the shipped job.
type allocation struct {
	*jobCluster
	id string
	// dir is its directory on the node.
	dir            string
	service, relay string
}

// awaitAllocation waits until the job's task "health" runs.
func (c *jobCluster) awaitAllocation(t *testing.T, namespace, job string) allocation {
	t.Helper()
	var all []allocationStatus
	rig.Eventually(t, "the job runs", func() error {
		err := c.get("/v1/job/"+job+"/allocations?namespace="+namespace, &all)
		if err == nil && (len(all) != 1 || all[0].TaskStates["health"].State != "running") {
			err = fmt.Errorf("its allocations are %+v", all)
		}
		return err
	})
	a := allocation{jobCluster: c, id: all[0].ID}
	a.dir = filepath.Join(filepath.Dir(c.nomad.ConfigDir), "data", "alloc", a.id)
	addresses := map[string]string{}
	for _, port := range a.status(t).AllocatedResources.Shared.Ports {
		addresses[port.Label] = rig.Loopback(port.Value)
	}
	a.service, a.relay = addresses["https"], addresses["health"]
	return a
}

func (a allocation) status(t *testing.T) (status allocationStatus) {
	t.Helper()
	rig.Must(t, a.get("/v1/allocation/"+a.id, &status))
	return status
}

func (a allocation) hasEnded() error {
	var status allocationStatus
	err := a.get("/v1/allocation/"+a.id, &status)
	if err == nil && status.ClientStatus != "complete" && status.ClientStatus != "failed" {
		err = errors.New("it is " + status.ClientStatus)
	}
	return err
}

func (a allocation) log(task string) string {
	text, _ := a.api.Get("/v1/client/fs/cat/" + a.id + "?path=alloc/logs/" + task + ".stderr.0") // or else the error
	return text
}

// hasLogged returns a check that the task "health" has logged the text.
func (a allocation) hasLogged(text string) func() error { return a.logsMoreThan(0, text) }

// logs is like hasLogged, but counts only what is logged from now on.
func (a allocation) logs(text string) func() error {
	return a.logsMoreThan(strings.Count(a.log("health"), text), text)
}

func (a allocation) logsMoreThan(before int, text string) func() error {
	return func() error {
		if strings.Count(a.log("health"), text) <= before {
			return fmt.Errorf("no new %q is in the log", text)
		}
		return nil
	}
}

// checkIs returns a check that Nomad's check of that name has the status.
func (a allocation) checkIs(name, status string) func() error {
	return func() error {
		var checks map[string]struct{ Check, Status, Output string }
		if err := a.get("/v1/client/allocation/"+a.id+"/checks", &checks); err != nil {
			return err
		}
		for _, check := range checks {
			if check.Check == name && check.Status == status {
				return nil
			}
		}
		return fmt.Errorf("the checks are %+v", checks)
	}
}

// passesAs returns a check that both of Nomad's checks pass, and that the relay gives this outcome.
// The outcome matters because "cannot tell" passes too.
func (a allocation) passesAs(outcome string) func() error {
	relay := rig.Client{Base: "http://" + a.relay}
	return rig.All(relay.Answers("/", outcome), a.checkIs("health", "success"), a.checkIs("listening", "success"))
}

func (a allocation) identityDir() string {
	return filepath.Join(a.dir, "health/secrets/healthcert/probe")
}

func (a allocation) token(t *testing.T) string {
	t.Helper()
	return rig.Read(t, filepath.Join(a.dir, "health/secrets/nomad_healthcert.jwt"))
}

// processes returns the name of each process in the task's chroot, by process ID.
func (a allocation) processes(t *testing.T, task string) map[int]string {
	t.Helper()
	chroot, err := os.Stat(filepath.Join(a.dir, task))
	rig.Must(t, err)
	dirs, err := filepath.Glob("/proc/[0-9]*")
	rig.Must(t, err)
	found := map[int]string{}
	for _, dir := range dirs {
		root, err := os.Stat(dir + "/root")
		if err != nil || !os.SameFile(root, chroot) {
			continue
		}
		var pid int
		_, err = fmt.Sscanf(dir, "/proc/%d", &pid)
		rig.Must(t, err)
		name, _ := os.ReadFile(dir + "/comm") // it may have just ended
		found[pid] = strings.TrimSpace(string(name))
	}
	return found
}
