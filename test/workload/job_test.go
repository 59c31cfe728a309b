package workload_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const jobRole = "healthcert-orders.shop"

// Each step starts from the state that the one before left.
func TestAJobIsCheckedWithAConfinedIdentity(t *testing.T) {
	t.Parallel()
	c := startJobCluster(t)
	c.page.Follow(t, "Bind the name to the job")
	// Vault would accept a token for minutes after its expiry, which would hide a renewer that kept the first one.
	c.vault.Write(t, "auth/jwt-nomad/role/"+jobRole, rig.Fields{"role_type": "jwt", "expiration_leeway": -1, "clock_skew_leeway": -1})
	// Only times change. Nomad replaces a token after half of its life, and no sooner than after 10 s.
	shorter := strings.NewReplacer(`"24h"`, `"16s"`, `"1h"`, `"25s"`, `interval = "5s"`, `interval = "1s"`,
		`task "server" {`, "update { min_healthy_time = \"1s\" }\n task \"server\" {\n restart { delay = \"3s\" }")
	file := filepath.Join(c.page.Dir, jobFile)
	rig.Write(t, file, shorter.Replace(rig.Read(t, file)))

	c.vault.Write(t, "sys/seal", nil)
	c.page.Command(t, "Run the service").Exits(t, 0, "Deployment completed successfully")
	a := c.awaitAllocation(t, "shop", "orders")
	// All that follows must also hold for tasks that a restarted client has taken over.
	c.restartClient(t)
	firstToken := a.token(t)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"it starts without Vault", a.startsWithoutVault},
		{"an unhealthy service fails the check", a.unhealthyService},
		{"the identity opens no other route", a.confinement},
		{"renewal outlasts the renewer and the token", func(t *testing.T) { a.renews(t, firstToken) }},
		{"the relay restarts without Vault", a.restartsWithoutVault},
		{"alloc fs finds no key", a.hidesItsKey},
		{"Vault stays down past the expiry", a.outlastsItsIdentity},
		{"no other job gets the name", a.otherJobs},
		{"it stops cleanly", a.stops},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (a allocation) startsWithoutVault(t *testing.T) {
	rig.Eventually(t, "the checks pass", a.passesAs("cannot tell"))
	a.page.Command(t, "See that it is checked").Exits(t, 0, `msg="cannot tell"`, "combined.pem")
	rig.Eventually(t, "the log says why", a.hasLogged("sealed"))

	// The other check catches a service that dies now.
	a.kill(t, "server", "orders")
	rig.Eventually(t, "the closed port is noticed", a.checkIs("listening", "failure"))

	a.vault.Unseal(t)
	rig.Eventually(t, "the service is checked", a.passesAs("healthy"))
	a.page.Command(t, "See that it is checked").Exits(t, 0, "msg=healthy")
}

// as returns a client of the service.
func (a allocation) as(cert rig.Cert) rig.Client {
	return rig.Client{Base: "https://" + a.service, TLS: rig.TLSConfig(a.serviceCA.Pool(), cert)}
}

func (a allocation) unhealthyService(t *testing.T) {
	customer := a.as(a.serviceCA.Agent(t, "customer"))
	_, err := customer.OK(http.MethodPut, "/sick", "")
	rig.Must(t, err)
	rig.Eventually(t, "the check fails", a.checkIs("health", "failure"))
	_, err = customer.OK(http.MethodDelete, "/sick", "")
	rig.Must(t, err)
	rig.Eventually(t, "the check passes again", a.passesAs("healthy"))
}

func (a allocation) confinement(t *testing.T) {
	identity := rig.LoadIdentity(t, a.identityDir())
	rig.Equal(t, identity.Leaf().URIs[0].String(), "healthcert://orders.shop.global.nomad/health")
	rig.Must(t, a.as(identity).Answers("/healthz")())
	rig.Fails(t, a.as(identity).Answers("/orders")(), "403")
	_, err := a.as(identity).OK(http.MethodPut, "/sick", "")
	rig.Fails(t, err, "403")
	rig.Must(t, a.as(a.serviceCA.Agent(t, "customer")).Answers("/orders")())
	rig.Fails(t, a.as(rig.Cert{}).Answers("/healthz")(), "certificate required")

	rig.Fails(t, a.nomad.As(identity).Answers("/v1/agent/health")(), "tls")
	rig.Must(t, a.nomad.API().Answers("/v1/agent/health")())
}

func (a allocation) logIn(token string) error {
	_, err := a.vault.As("").OK(http.MethodPost, "/v1/auth/jwt-nomad/login", fmt.Sprintf(`{"role": %q, "jwt": %q}`, jobRole, token))
	return err
}

func (a allocation) renews(t *testing.T, firstToken string) {
	rig.Throughout(t, "the service is checked", a.passesAs("healthy"))
	first := rig.LoadIdentity(t, a.identityDir())
	restarted := a.logs("msg=renewing")
	a.kill(t, "health", "healthcert")
	rig.Eventually(t, "the renewer is back", restarted)

	rig.Eventually(t, "the first token has expired", func() error {
		if a.logIn(firstToken) == nil {
			return errors.New("it still logs in")
		}
		return nil
	})
	rig.Fails(t, a.logIn(firstToken), "expired")
	// From here on, the relay can be healthy only with a later certificate.
	rig.Eventually(t, "the first certificate has expired", func() error {
		if a.as(first).Answers("/healthz")() == nil {
			return errors.New("the service still accepts it")
		}
		return nil
	})
	// This also leaves the next step a certificate with all of its short life ahead.
	rig.Eventually(t, "the identity is renewed with a later token", a.logs("msg=issued"))
	rig.Must(t, a.passesAs("healthy")())
	rig.Equal(t, a.status(t).TaskStates["health"].Restarts, 0)
}

// exec returns a command that runs inside a task. The task must have started since the client's
// restart, or else the command crashes the executor of Nomad 1.11.3.
func (a allocation) exec(t *testing.T, task string, command ...string) rig.Cmd {
	return a.cli(t, append([]string{"alloc", "exec", "-namespace", "shop", "-i=false", "-task", task, a.id}, command...)...)
}

func (a allocation) restartsWithoutVault(t *testing.T) {
	a.vault.Write(t, "sys/seal", nil)
	checked := a.logs("msg=healthy")
	a.kill(t, "health", "healthprobe")
	rig.Eventually(t, "a new relay checks the service", rig.All(checked, a.checkIs("health", "success")))
}

func (a allocation) outlastsItsIdentity(t *testing.T) {
	rig.Throughout(t, "the checks pass", a.passesAs(""))
	rig.Eventually(t, "a renewal fails", a.logs("renewal failed"))
	rig.Eventually(t, "the identity expires", a.passesAs("cannot tell"))
	a.vault.Unseal(t)
	rig.Eventually(t, "the service is checked again", a.passesAs("healthy"))
}

const refusal = "Reading secret file prohibited"

var (
	privateKey = regexp.MustCompile(`PRIVATE KEY-----\s+[\w+/]{40}`)
	jwt        = regexp.MustCompile(`eyJ[\w-]+\.eyJ`)
	vaultToken = regexp.MustCompile(`hvs\.[\w-]{24}`)
)

// walk gives every file under dir to "nomad alloc fs". It returns those that it could read, and those among them with a secret.
func (a allocation) walk(t *testing.T, dir string) (read, secrets []string) {
	var entries []struct {
		Name, FileMode string
		IsDir          bool
	}
	if err := a.get("/v1/client/fs/ls/"+a.id+"?path="+url.QueryEscape(dir), &entries); err != nil {
		rig.Contains(t, dir, "/secrets") // a renewal has removed it, or Nomad will not list it
		return nil, nil
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name)
		_, inTask, _ := strings.Cut(name[1:], "/")
		switch {
		case entry.IsDir:
			moreRead, moreSecrets := a.walk(t, name)
			read, secrets = append(read, moreRead...), append(secrets, moreSecrets...)
		case strings.ContainsAny(entry.FileMode, "pS"): // a log's pipe, or the socket of Nomad's task API
		case a.programs["/"+inTask] != "": // large, and a task cannot write to it
		default:
			result := a.cli(t, "alloc", "fs", "-namespace", "shop", a.id, name).Run(t)
			if result.Code != 0 || strings.HasPrefix(result.Output(), refusal) { // it exits 0 after a refusal
				rig.Contains(t, name, "/secrets/")
				continue
			}
			read = append(read, name)
			if text := result.Stdout; privateKey.MatchString(text) || jwt.MatchString(text) || vaultToken.MatchString(text) {
				secrets = append(secrets, name)
			}
		}
	}
	return read, secrets
}

func (a allocation) hidesItsKey(t *testing.T) {
	const key = "secrets/healthcert/probe/key.pem"
	read, secrets := a.walk(t, "/")
	rig.Equal(t, strings.Join(secrets, " "), "")
	rig.Contains(t, strings.Join(read, " "), "/alloc/logs/health.stderr.0", "/health/local/healthcert.hcl")
	rig.Contains(t, a.cli(t, "alloc", "fs", "-namespace", "shop", a.id, "health/"+key).Run(t).Output(), refusal)

	// The controls are the ways that the page names: root on the node, alloc exec, and a link from another task.
	rig.Equal(t, privateKey.MatchString(rig.Read(t, filepath.Join(a.dir, "health", key))), true)
	rig.Equal(t, jwt.MatchString(a.token(t)), true)
	rig.Equal(t, privateKey.MatchString(a.exec(t, "health", "/bin/cat", "/"+key).Must(t)), true)
	a.exec(t, "server", "/bin/cat", "/alloc/../../health/"+key).Exits(t, 1, "No such file")
	rig.Must(t, os.Symlink("../../health/"+key, filepath.Join(a.dir, "alloc/data/link")))
	_, secrets = a.walk(t, "/alloc/data")
	rig.Equal(t, strings.Join(secrets, " "), "/alloc/data/link")

	// The page's warning about chroot_env.
	a.exec(t, "server", "/bin/cat", "/etc/private").Exits(t, 1, "Permission denied")
	a.cli(t, "alloc", "fs", "-namespace", "shop", a.id, "server/etc/private").Exits(t, 0, "for root alone")
}

// Each copy of the job differs from the original in one claim, and asks for the same name.
func (a allocation) otherJobs(t *testing.T) {
	original := rig.Read(t, filepath.Join(a.page.Dir, jobFile))
	others := []struct{ namespace, job, claim string }{
		{"shop", "refunds", "nomad_job_id"},
		{"staging", "orders", "nomad_namespace"},
	}
	for _, other := range others {
		rename := []string{
			`job "orders"`, `job "` + other.job + `"`, "jobs/orders", "jobs/" + other.job,
			`"shop"`, `"` + other.namespace + `"`, " shop", " " + other.namespace, "job run", "job run -detach",
		}
		rig.Write(t, filepath.Join(a.page.Dir, jobFile), strings.NewReplacer(rename...).Replace(original))
		a.page.Command(t, "Run the service", rename...).Must(t)
	}
	var copies []allocation
	for _, other := range others {
		b := a.awaitAllocation(t, other.namespace, other.job)
		rig.Eventually(t, "Vault refuses it", b.hasLogged(other.claim))
		_, err := os.Stat(filepath.Join(b.identityDir(), "key.pem"))
		rig.Equal(t, errors.Is(err, fs.ErrNotExist), true)
		copies = append(copies, b)
	}

	a.vault.Write(t, "auth/jwt-nomad/role/"+jobRole, rig.Fields{"role_type": "jwt", "bound_claims": rig.Fields{"nomad_task": "health"}})
	for _, b := range copies {
		rig.Eventually(t, "without the binding, it gets the name", b.passesAs("healthy"))
	}
}

func (a allocation) stops(t *testing.T) {
	rig.Equal(t, len(a.processes(t, "health")), 3) // the relay, the shell's loop and the renewer
	a.cli(t, "job", "stop", "-namespace", "shop", "-detach", "orders").Must(t)
	rig.Eventually(t, "the allocation ends", a.hasEnded)
	rig.Equal(t, len(a.processes(t, "health")), 0)
	for _, event := range slices.Backward(a.status(t).TaskStates["health"].Events) {
		if event.Type == "Terminated" {
			rig.Equal(t, event.DisplayMessage, "Exit Code: 0")
			return
		}
	}
	t.Fatal("Nomad has no event for the end of the task")
}

// kill ends one program of a task, as a crash would.
func (a allocation) kill(t *testing.T, task, program string) {
	t.Helper()
	for pid, name := range a.processes(t, task) {
		if name == program {
			rig.Must(t, syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
	t.Fatalf("%s does not run in the task %s", program, task)
}
