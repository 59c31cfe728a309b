package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheSettingsOfStepAreIgnoredButReachTheHook(t *testing.T) {
	t.Parallel()
	ca, key, dir := rig.NewCA(t), rig.NewProvisionerKey(t), rig.Dir(t)
	server := rig.StartStepCA(t, ca, ca.StepDelegate(t),
		rig.Provisioner{Name: "jwk", Key: key, Template: rig.StepTemplate(t, rig.Grant(t, policy.Health)), Node: "node-1"})
	config := rig.Write(t, filepath.Join(dir, "healthcert.hcl"), fmt.Sprintf(`
node      = "node-1"
state_dir = %q
agent {
  ca_file = %q
}
issuer "step-ca" {
  url           = %q
  provisioner   = "jwk"
  password_file = %q
}
identity "consul" {
  ttl      = "10m"
  on_renew = ["/bin/sh", "-c", "echo $STEP_TLS_TUNNEL $STEP_CLIENT_ADDR >hook-saw"]
}
`, filepath.Join(dir, "state"), ca.CertFile, server.URL, key.PasswordFile))
	// Opening this pipe would block forever, so a run that ends has not read it.
	rig.Must(t, os.Mkdir(filepath.Join(dir, "config"), 0o755))
	rig.Must(t, syscall.Mkfifo(filepath.Join(dir, "config", "identity.json"), 0o644))

	// "env -i" also leaves out HOME, as systemd does.
	rig.Command("env", "-i", "STEPPATH="+dir, "STEP_TLS_TUNNEL=/no/such", "STEP_CLIENT_ADDR=127.0.0.1:99999",
		rig.Binary(t, "healthcert"), "issue", "--config", config).In(dir).Must(t)
	rig.Equal(t, rig.Read(t, filepath.Join(dir, "hook-saw")), "/no/such 127.0.0.1:99999\n")
}
