// Package webui_test follows the part of docs/client-certificates.md about everything else that talks to Nomad.
package webui_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// In a network namespace of its own, Firefox can call no outside host.
func TestMain(m *testing.M) { rig.RunIsolated(m) }

func TestEverythingElseThatTalksToNomad(t *testing.T) {
	c := startCluster(t)
	t.Run("the web UI", c.testWebUI)
	t.Run("other callers", c.testOtherCallers)
}

const jobName = "payroll"

// job lists the jobs through the Task API, with its workload identity and then with no token.
const job = `
job %q {
  type = "batch"

  group "list" {
    task "list" {
      driver = "raw_exec"

      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "\"$0\" job status; NOMAD_TOKEN= \"$0\" job status 2>&1; echo finished", %q]
      }
    }
  }
}`

// A cluster is one agent with ACLs and verify_https_client on, and one job.
type cluster struct {
	*rig.Nomad
	managementToken string
	// readToken is an operator's token, which may read the jobs.
	readToken string
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	// Only at this level does Nomad say why a handshake failed.
	c := &cluster{Nomad: rig.StartNomad(t, rig.NomadOptions{ACL: true, AlsoClient: true, Extra: `log_level = "TRACE"`})}
	c.managementToken = secretOf(t, c.CLI(t, "acl", "bootstrap", "-json"))

	policy := rig.Write(t, filepath.Join(rig.Dir(t), "read.hcl"), `namespace "default" { policy = "read" }`)
	c.admin(t, "acl", "policy", "apply", "-namespace", "default", "-job", jobName, "read", policy).Must(t)
	c.readToken = secretOf(t, c.admin(t, "acl", "token", "create", "-name", "alice", "-policy", "read", "-json"))

	file := rig.Write(t, filepath.Join(rig.Dir(t), "job.hcl"), fmt.Sprintf(job, jobName, rig.Peer(t, "nomad")))
	c.admin(t, "job", "run", "-detach", file).Must(t)
	return c
}

func (c *cluster) admin(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	return c.CLI(t, args...).With("NOMAD_TOKEN=" + c.managementToken)
}

func secretOf(t *testing.T, command rig.Cmd) string {
	t.Helper()
	var token struct{ SecretID string }
	rig.Must(t, json.Unmarshal([]byte(command.Must(t)), &token))
	return token.SecretID
}

// An operator has the page open on a machine of their own, which lacks the agent CA's key.
type operator struct {
	*rig.Page
	signer *rig.Page
}

// newOperator returns an operator who has made a key and a request.
func (c *cluster) newOperator(t *testing.T) operator {
	t.Helper()
	rig.Peer(t, "openssl")
	o := operator{rig.OpenPage(t, "client-certificates.md", c.CA), rig.OpenPage(t, "client-certificates.md", c.CA)}
	rig.Must(t, os.Remove(o.file("nomad-agent-ca-key.pem")))
	o.Replacements = []string{"10.0.0.1", "127.0.0.1", ":4646", fmt.Sprintf(":%d", c.HTTP)}
	o.Follow(t, "Ask for an operator's certificate")
	return o
}

func (o operator) file(name string) string { return filepath.Join(o.Dir, name) }

// getCertificate carries the request to the signer, and the certificate back.
func (o operator) getCertificate(t *testing.T, replacements ...string) rig.Cert {
	t.Helper()
	rig.Write(t, filepath.Join(o.signer.Dir, "alice.csr"), rig.Read(t, o.file("alice.csr")))
	o.signer.Command(t, "Sign it for eight hours", replacements...).Must(t)
	rig.Write(t, o.file("alice.pem"), rig.Read(t, filepath.Join(o.signer.Dir, "alice.pem")))
	return rig.Load(t, o.file("alice.pem"), o.file("alice-key.pem"))
}
