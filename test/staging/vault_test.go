package staging_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const jobName = "login"

// job starts only once Nomad has logged in to Vault for it. It prints the token with which that was done.
const job = `job "login" {
  type = "batch"
  parameterized {}

  group "main" {
    reschedule { attempts = 0 }
    restart { attempts = 0 }

    task "main" {
      driver = "raw_exec"
      vault {}

      identity {
        name = "vault_default"
        aud  = ["vault.io"]
        ttl  = "1h"
        file = true
      }

      config {
        command = "/bin/cat"
        args    = ["${NOMAD_SECRETS_DIR}/nomad_vault_default.jwt"]
      }
    }
  }
}`

// A vault is a Vault server to which Nomad's jobs log in by workload identity.
type vault struct {
	*rig.Sandbox
	cluster *cluster
	process *rig.Process
	// jobsToken is the workload identity of the last job that ran.
	jobsToken atomic.Pointer[string]
}

func startVault(t *testing.T, host *rig.Sandbox, c *cluster) *vault {
	t.Helper()
	v := &vault{Sandbox: host, cluster: c}
	c.copyAgentCA(t, host)
	rig.Write(t, v.Path("/etc/hosts"), "127.0.0.1 localhost\n"+c.servers[0].IP+" server.global.nomad\n")
	rig.Peer(t, "vault")
	root := rand.Text()
	v.Env = append(v.Env, "VAULT_ADDR=http://127.0.0.1:8200", "VAULT_TOKEN="+root, "VAULT_DEV_ROOT_TOKEN_ID="+root)
	v.process = v.Sh(t, "exec vault server -dev -dev-no-store-token -dev-listen-address 0.0.0.0:8200 >/dev/null").Start(t)
	v.process.Await(t, "Vault is active", v.api().Answers("/v1/sys/health"))
	v.Sh(t, `vault auth enable -path=jwt-nomad jwt
vault write auth/jwt-nomad/role/nomad-workloads role_type=jwt bound_audiences=vault.io user_claim=nomad_job_id token_period=30m`).Must(t)
	return v
}

func (v *vault) api() rig.Client { return rig.Client{Base: "http://127.0.0.1:8200", From: v.Host} }

func (v *vault) nomadSettings() string {
	return fmt.Sprintf("vault {\n  enabled = true\n  address = \"http://%s:8200\"\n}\n", v.IP)
}

// askNomadDirectly has Vault fetch the keys from a Nomad server's own port.
func (v *vault) askNomadDirectly(t *testing.T) {
	t.Helper()
	v.Sh(t, `vault write auth/jwt-nomad/config jwks_url=https://server.global.nomad:4646/.well-known/jwks.json \
  jwks_ca_pem=@nomad-agent-ca.pem jwt_supported_algs=RS256 default_role=nomad-workloads`).Must(t)
}

func (v *vault) registerJob(t *testing.T) {
	t.Helper()
	v.cluster.client.nomad.CLI(t, "job", "run", rig.Write(t, filepath.Join(rig.Dir(t), "job.hcl"), job)).Must(t)
}

// runJobUnderANewKey rotates Nomad's keys and runs the job. Vault keeps the keys
// that it has, so only a new one shows that it can still fetch them.
func (v *vault) runJobUnderANewKey(t *testing.T) error {
	t.Helper()
	nomad := v.cluster.client.nomad.API()
	var rotated struct{ Key struct{ KeyID string } }
	put(t, nomad, "/v1/operator/keyring/rotate", &rotated)
	for _, n := range v.cluster.servers {
		rig.Eventually(t, "the server has the new key", n.nomad.API().Answers("/.well-known/jwks.json", rotated.Key.KeyID))
	}
	var dispatched struct{ DispatchedJobID string }
	put(t, nomad, "/v1/job/"+jobName+"/dispatch", &dispatched)

	var allocations []struct {
		ID, ClientStatus string
		TaskStates       map[string]struct {
			Events []struct{ DisplayMessage string }
		}
	}
	rig.Eventually(t, "the job ends", func() error {
		err := call(nomad, http.MethodGet, "/v1/job/"+dispatched.DispatchedJobID+"/allocations", &allocations)
		if err == nil && (len(allocations) == 0 || !slices.Contains([]string{"complete", "failed"}, allocations[0].ClientStatus)) {
			err = fmt.Errorf("its allocations are %+v", allocations)
		}
		return err
	})
	if allocations[0].ClientStatus != "complete" {
		return fmt.Errorf("the job failed: %+v", allocations[0].TaskStates)
	}
	var token string
	rig.Eventually(t, "the job's output is in its log", func() (err error) {
		token, err = nomad.Get("/v1/client/fs/cat/" + allocations[0].ID + "?path=alloc/logs/main.stdout.0")
		if err == nil && token == "" {
			err = errors.New("the log is empty")
		}
		return err
	})
	v.jobsToken.Store(&token)
	return nil
}

// put writes through a Nomad agent, which may still hold idle RPC streams to a server that has restarted.
// A request on such a stream fails before it is sent, and Nomad repeats only reads by itself.
func put[Reply any](t *testing.T, nomad rig.Client, path string, reply *Reply) {
	t.Helper()
	var err error
	rig.Eventually(t, "the request reaches a server", func() error {
		err = call(nomad, http.MethodPut, path, reply)
		if err != nil && strings.Contains(err.Error(), "rpc error: stream closed") {
			return err
		}
		return nil
	})
	rig.Must(t, err)
}

func call(client rig.Client, method, path string, reply any) error {
	body, err := client.OK(method, path, "{}")
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(body), reply)
}

// takesTheLastJobsToken logs in as the last job that ran.
func (v *vault) takesTheLastJobsToken() error {
	_, err := v.api().OK(http.MethodPost, "/v1/auth/jwt-nomad/login", fmt.Sprintf(`{"jwt": %q}`, *v.jobsToken.Load()))
	return err
}
