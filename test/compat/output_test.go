package compat_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// has checks that an object has each field, with the JSON type of the example. It may have more fields.
func has(t *testing.T, object, examples rig.Fields) {
	t.Helper()
	for field, example := range examples {
		if got, want := fmt.Sprintf("%T", object[field]), fmt.Sprintf("%T", example); got != want {
			t.Errorf("%q is of type %s, want %s, in %v", field, got, want, object)
		}
	}
}

// rows returns the objects in a field that must be a list with at least one, each with the given string fields.
func rows(t *testing.T, object rig.Fields, field string, stringFields ...string) (objects []rig.Fields) {
	t.Helper()
	list, _ := object[field].([]any)
	if len(list) == 0 {
		t.Fatalf("%q is not a list with an entry, in %v", field, object)
	}
	for _, entry := range list {
		row, _ := entry.(map[string]any)
		for _, name := range stringFields {
			has(t, row, rig.Fields{name: ""})
		}
		objects = append(objects, row)
	}
	return objects
}

// isTime checks that a field is a time in RFC 3339, in UTC and to the second.
func isTime(t *testing.T, object rig.Fields, field string) {
	t.Helper()
	text := object.Text(t, field)
	parsed, err := time.Parse(time.RFC3339, text)
	rig.Must(t, err)
	rig.Equal(t, text, parsed.UTC().Format(time.RFC3339))
}

// outcome runs "up" or "down", and checks the fields that the two share.
func outcome(t *testing.T, c rig.Cmd, code int) rig.Fields {
	t.Helper()
	result := runJSON(t, c, code)
	has(t, result, rig.Fields{"changed": true, "checker": "", "problems": []any{}})
	if code == 0 {
		rig.Equal(t, len(result["problems"].([]any)), 0)
	} else {
		rows(t, result, "problems", "what", "fix")
	}
	return result
}

// verifyResults runs "verify --json", and returns each row's result.
func (n *node) verifyResults(t *testing.T, code int) (results []string) {
	t.Helper()
	report := runJSON(t, n.healthcert("verify"), code)
	for _, row := range rows(t, report, "checks", "caller", "target", "request", "result", "detail") {
		result := row.Text(t, "result")
		if !slices.Contains([]string{"pass", "skipped", "leak", "fail", "unknown"}, result) {
			t.Errorf("no page describes the result of %v", row)
		}
		results = append(results, result)
	}
	return results
}

// fleetRow runs "fleet --json" on a Consul with one node, and returns that node.
func (n *node) fleetRow(t *testing.T, code int) rig.Fields {
	t.Helper()
	report := runJSON(t, n.fleet(), code)
	nodes := rows(t, report, "nodes", "node", "state", "version", "expires", "delegate_serial", "crl_number")
	rig.Equal(t, len(nodes), 1)
	rig.Equal(t, nodes[0].Text(t, "node"), "consul-1")
	return nodes[0]
}

func (n *node) fleet() rig.Cmd {
	return n.program("healthcert", "fleet").With("CONSUL_HTTP_ADDR=" + n.Nomad.Consul.Address)
}

func TestTheJSONOfUpVerifyFleetAndDown(t *testing.T) {
	t.Parallel()
	n := newTodaysNode(t, startRegistered(t, rig.ConsulOptions{}))
	up := slices.Concat([]string{"up", "--no-start", "--ca-key", n.Nomad.CA.KeyFile}, n.paths())
	rig.Equal(t, n.fleetRow(t, 1).Text(t, "state"), "unchecked")

	squatter, err := net.Listen("tcp", n.GateAddress)
	rig.Must(t, err)
	rig.Equal(t, outcome(t, n.healthcert(up...), 1)["changed"], false)
	rig.Must(t, squatter.Close())

	rig.Equal(t, outcome(t, n.healthcert(append(up, "--dry-run")...), 0)["changed"], true)
	rig.Equal(t, exists(t, n.Config), false)
	first := outcome(t, n.healthcert(up...), 0)
	rig.Equal(t, first["changed"], true)
	rig.Equal(t, first["checker"], "consul")
	rig.Equal(t, outcome(t, n.healthcert(up...), 0)["changed"], false)

	rig.Equal(t, slices.Contains(n.verifyResults(t, 1), "fail"), true) // nothing runs yet
	n.start(t)
	n.awaitVerify(t)
	results := n.verifyResults(t, 0)
	rig.Equal(t, slices.Contains(results, "pass"), true)
	rig.Equal(t, slices.Contains(results, "fail"), false)

	n.await(t, "fleet passes", n.fleet().ExitsWith(t, 0))
	row := n.fleetRow(t, 0)
	rig.Equal(t, row.Text(t, "state"), "ok")
	isTime(t, row, "expires")
	delegate := rig.LoadIdentity(t, n.Identity).Chain[1]
	rig.Contains(t, row.Text(t, "delegate_serial"), delegate.SerialNumber.Text(16))

	n.Nomad.Kill()
	n.await(t, "fleet fails", n.fleet().ExitsWith(t, 1))
	rig.Equal(t, n.fleetRow(t, 1).Text(t, "state"), "unhealthy")

	n.stop(t)
	n.Nomad.Consul.Kill()
	has(t, outcome(t, n.healthcert("down"), 1), rig.Fields{"steps": []any{}})
	n.Nomad.Consul.Start(t)
	down := outcome(t, n.healthcert("down"), 0)
	has(t, down, rig.Fields{"steps": []any{}})
	rig.Equal(t, down["changed"], true)
	rig.Equal(t, down["checker"], "consul")
	rig.Equal(t, outcome(t, n.healthcert("down"), 0)["changed"], false)
}

func TestTheJSONOfStatus(t *testing.T) {
	t.Parallel()
	n := newTodaysNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	n.bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t))
	status := func(code int) rig.Fields {
		t.Helper()
		return rows(t, runJSON(t, n.healthcert("status"), code), "identities", "name", "uri", "dir", "state")[0]
	}

	valid := status(0)
	rig.Equal(t, valid["name"], "consul")
	rig.Equal(t, valid["uri"], "healthcert://node-1.global.nomad/health")
	rig.Equal(t, valid.Text(t, "dir"), n.Identity)
	rig.Equal(t, valid["state"], "valid")
	rig.Contains(t, valid.Text(t, "serial"), rig.LoadIdentity(t, n.Identity).Leaf().SerialNumber.Text(16))
	rig.Equal(t, fmt.Sprint(valid["live_serials"]), fmt.Sprint([]any{valid["serial"]}))
	has(t, valid, rig.Fields{"hook_pending": false, "failures": 0.0, "problem": nil, "last_error": nil})
	for _, field := range []string{"issued", "expires", "ca_expires", "next_renewal"} {
		isTime(t, valid, field)
	}

	n.SetIdentity(t, `on_renew = ["false"]`)
	n.healthcert("issue").Exits(t, 1)
	pending := status(0)
	rig.Equal(t, pending["hook_pending"], true)
	rig.Equal(t, pending["failures"], 1.0)
	has(t, pending, rig.Fields{"last_error": ""})
	isTime(t, pending, "last_error_at")

	rig.Must(t, os.WriteFile(filepath.Join(n.Identity, "cert.pem"), []byte("damaged"), 0o644))
	rig.Must(t, os.WriteFile(filepath.Join(n.Identity, "combined.pem"), []byte("damaged"), 0o600))
	invalid := status(1)
	rig.Equal(t, invalid["state"], "invalid")
	has(t, invalid, rig.Fields{"problem": ""})

	rig.Must(t, os.RemoveAll(n.Identity))
	rig.Equal(t, status(1)["state"], "missing")
}

func TestTheExitCodesOfTheThreePrograms(t *testing.T) {
	t.Parallel()
	n := newTodaysNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	n.bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t))
	wrongConfig := rig.Write(t, n.file("wrong.hcl"), "no_such_key = true\n")
	gate := "gate://" + n.GateAddress
	check := func(flags ...string) rig.Cmd {
		args := slices.Concat([]string{"check", "--identity", n.Identity}, flags, []string{gate})
		return n.program("healthprobe", args...)
	}
	relay := func(address string) rig.Cmd {
		return n.program("healthprobe", "relay", "--listen", address, "--identity", n.Identity, gate)
	}

	for _, program := range []string{"healthcert", "healthgate", "healthprobe"} {
		n.program(program, "--help").Exits(t, 0)
		n.program(program, "--version").Exits(t, 0)
	}

	// healthcert: 0 is done, 1 is failed, and 2 is wrong usage or config.
	trust, ca := []string{"trust", "--out", filepath.Join(rig.Dir(t), "trust"), "--from"}, n.Nomad.CAFile
	n.healthcert(append(trust, ca)...).Exits(t, 0)
	n.healthcert(append(trust, n.file("missing.pem"))...).Exits(t, 1)
	n.healthcert("status").Exits(t, 0)
	n.program("healthcert", "--config", wrongConfig, "status").Exits(t, 2)
	n.healthcert("no-such-command").Exits(t, 2)
	for _, command := range []string{"up", "down", "bootstrap", "verify", "status", "fleet", "trust"} {
		n.healthcert(command, "--no-such-flag").Exits(t, 2)
	}

	// healthprobe check: 0 is healthy, 1 is "cannot tell", and 2 is unhealthy.
	check().Exits(t, 1) // the gate is not running yet
	check("--on-unknown=passing").Exits(t, 0)
	check("--on-unknown=passing", "--no-such-flag").Exits(t, 1)
	n.startGate(t)
	check().Exits(t, 0)
	n.Nomad.Kill()
	check().Exits(t, 2)

	// healthgate and healthprobe's daemons: 0 after SIGTERM, 1 for a failure, and 2 for wrong usage or config.
	address := rig.Addr(t)
	running := relay(address).Start(t)
	running.Await(t, "the relay listens", rig.Listening(address))
	relay(address).Exits(t, 1) // the port is in use
	rig.Equal(t, running.Stop(t), 0)
	for _, command := range []string{"relay", "heartbeat", "jwks"} {
		n.program("healthprobe", command, "--no-such-flag").Exits(t, 2)
	}
	n.program("healthgate", "--config", n.Config).Exits(t, 1) // the port is in use
	n.program("healthgate", "--config", wrongConfig).Exits(t, 2)
	n.program("healthgate", "--no-such-flag").Exits(t, 2)
	rig.Equal(t, n.running[0].Stop(t), 0)
}
