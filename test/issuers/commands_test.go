package issuers_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

func TestConfigForACA(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(config.DefaultPath); err == nil {
		t.Skip("this machine has a config file, which would give the defaults")
	}
	file := func(issuerLines string) string {
		return "--config " + rig.Write(t, filepath.Join(rig.Dir(t), "healthcert.hcl"), `
node = "node-1"
agent {
  region  = "eu"
  ca_file = "ca.pem"
}
issuer "vault" {
  mount = "teams/pki"
  `+issuerLines+`
}
identity "consul" { ttl = "1h" }
identity "haproxy" { ttl = "2h" }
identity "prometheus" {
  role = "metrics"
  ttl  = "3h"
}`)
	}
	roleEach, oneRole := file(""), file(`role = "nodes"`)
	command := func(line string) rig.Cmd { return rig.Program(t, "healthcert", strings.Fields("config "+line)...) }

	const entity = "{{identity.entity.metadata.node}}"
	for flags, want := range map[string]string{
		"":                                     entity + ".global.nomad/health true 604800s",
		"--region US --ttl 1d --role metrics":  entity + ".us.nomad/metrics true 86400s",
		"--node Web-1":                         "web-1.global.nomad/health false 604800s",
		"--any-node":                           "*.global.nomad/health false 604800s",
		"--node-from identity.entity.name":     "{{identity.entity.name}}.global.nomad/health true 604800s",
		roleEach:                               entity + ".eu.nomad/health true 7200s",
		roleEach + " --identity prometheus":    entity + ".eu.nomad/metrics true 10800s",
		roleEach + " --region global --ttl 5m": entity + ".global.nomad/health true 300s",
		oneRole:                                entity + ".eu.nomad/health " + entity + ".eu.nomad/metrics true 10800s",
	} {
		var role rig.Fields
		rig.Must(t, json.Unmarshal([]byte(command("vault-role "+flags).Must(t)), &role))
		got := fmt.Sprint(role["allowed_uri_sans"], role["allowed_uri_sans_template"], " ", role["max_ttl"])
		rig.Equal(t, strings.NewReplacer("healthcert://", "", "[", "", "]", "").Replace(got), want)
	}

	for flags, want := range map[string]string{
		"":                                     "pki/sign/healthcert-health",
		"--revoke":                             "pki/sign/healthcert-health pki/revoke",
		"--revoke=false":                       "pki/sign/healthcert-health",
		"--no-revoke":                          "pki/sign/healthcert-health",
		oneRole + " --no-revoke=false":         "teams/pki/sign/nodes teams/pki/revoke",
		"--mount a/b/ --vault-role r --revoke": "a/b/sign/r a/b/revoke",
		"--role metrics --role health":         "pki/sign/healthcert-health pki/sign/healthcert-metrics",
		roleEach:                               "teams/pki/sign/healthcert-health teams/pki/sign/healthcert-metrics",
		oneRole:                                "teams/pki/sign/nodes",
	} {
		var paths []string
		for line := range strings.Lines(command("vault-policy " + flags).Must(t)) {
			if strings.HasPrefix(line, "path ") {
				paths = append(paths, strings.Split(line, `"`)[1])
			}
		}
		rig.Equal(t, strings.Join(paths, " "), want+" auth/token/revoke-self")
	}
	rig.Contains(t, command("vault-role --issuer nomad-2").Must(t), `"issuer_ref": "nomad-2"`)
	rig.Lacks(t, command("vault-role").Must(t), "issuer_ref")

	rig.Equal(t, command("step-template").Must(t), rig.StepTemplate(t, rig.Grant(t, policy.Health)))
	command("step-template "+roleEach).Exits(t, 0, "NODE.eu.nomad/health and healthcert://NODE.eu.nomad/metrics")

	for line, want := range map[string]string{
		"vault-role --node=":                      `node name ""`,
		"vault-role --node *":                     `node name "*"`,
		"vault-role --node a --any-node":          "cannot be given together",
		"vault-role --node-from a}}*{{b":          "--node-from",
		"vault-role --role admin":                 `unknown role "admin"`,
		"vault-role --ttl 1ms":                    "at least 1s",
		"vault-role --region a.b":                 `region "a.b"`,
		"vault-role --config /no/such.hcl":        "/no/such.hcl",
		"vault-role --identity other " + roleEach: `no identity "other"`,
		`vault-policy --mount a"{}`:               "--mount",
		"vault-policy --vault-role *":             "--vault-role",
		"vault-role --issuer=":                    "--issuer",
		"vault-role --issuer a/b":                 "--issuer",
		"vault-role --no-revoke":                  "no-revoke",
		"vault-policy --revoke --no-revoke":       "cannot be given together",
		"vault-policy --issuer a":                 "issuer",
		"step-template --ttl 1h":                  "from the provisioner",
	} {
		rig.Equal(t, command(line).Exits(t, 2, want).Stdout, "")
	}
}

func TestDelegateFromARequest(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	csr, key := conformance.Request(t, conformance.Profile(t, policy.Health), conformance.WithClientAuth)
	sign := func(request []byte, flags ...string) (rig.Cmd, string) {
		dir := rig.Dir(t)
		out := filepath.Join(dir, "out")
		return rig.Program(t, "healthcert", append([]string{
			"delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--out", out, "--csr", rig.Write(t, filepath.Join(dir, "request"), request),
		}, flags...)...), out
	}
	text := string(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeRequest, Bytes: csr.Raw}))
	forms := rig.Saved(text)
	forms["DER"], forms["as Windows labels it"] = csr.Raw, []byte(strings.ReplaceAll(text, "CERTIFICATE", "NEW CERTIFICATE"))
	for _, request := range forms {
		command, out := sign(request)
		command.Exits(t, 0, "*.global.nomad")
		rig.Lacks(t, rig.Snapshot(t, out), "key.pem")
		certs, err := pemfile.Certificates(filepath.Join(out, "cert.pem"))
		rig.Must(t, err)
		_, err = pemfile.NewPair(certs, key)
		rig.Must(t, err)
		rig.Equal(t, len(certs[0].ExtKeyUsage)+len(certs[0].URIs), 0)
	}

	command, _ := sign([]byte(rig.Read(t, ca.CertFile)))
	command.Exits(t, 1, "request")
	command, _ = sign(csr.Raw, "--serve", "server.global.nomad")
	command.Exits(t, 2, "--serve", "pose as an agent")
	command, _ = sign(csr.Raw, "--csr=")
	command.Exits(t, 2, "--csr")
}

func TestALoginWithNoAgentCertificate(t *testing.T) {
	t.Parallel()
	file := rig.Write(t, filepath.Join(rig.Dir(t), "healthcert.hcl"), `
node = "lb-1"
state_dir = "state"
agent { ca_file = "ca.pem" }
issuer "vault" {
  auth "cert" {}
}
identity "haproxy" {}`)
	rig.Program(t, "healthcert", "--config", file, "issue").Exits(t, 2, file, "set cert_file and key_file in the agent block")
}
