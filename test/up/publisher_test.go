package up_test

import (
	"net"
	"net/http"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func testThePublisherBesideAChecker(t *testing.T, m *machine) {
	const address, keys = "127.0.0.1:653", "/.well-known/jwks.json" // in the tests' own network namespace
	servesKeys := rig.Client{Base: "http://" + address}.Answers(keys, `"kid"`)
	m.healthcert(t, "up", m.firstFlags()...).Must(t)
	units, files, beating := m.units(), m.files(t), m.pid(heartbeat)

	squatter, err := net.Listen("tcp", address)
	rig.Must(t, err)
	m.healthcert(t, "up", "--checker", "jwks").Exits(t, 1, "the key publisher's address", "in use", "Nothing was written")
	rig.Must(t, squatter.Close())
	m.healthcert(t, "up", "--checker", "jwks", "--relay-listen", "0.0.0.0:653").Exits(t, 2, "must be a loopback address")
	m.healthcert(t, "up", "--checker", "jwks", "--relay-listen", "127.0.0.1:8653").
		Exits(t, 1, "any local user can take", "Nothing was written")
	m.healthcert(t, "up", "--checker", "jwks", "--gate", rig.Addr(t), "--wait", "2s").Exits(t, 1, "Rolled back")
	rig.Equal(t, m.units()+m.files(t), units+files)

	m.healthcert(t, "up", "--checker", "jwks").Exits(t, 0, "with the checkers consul and jwks", "http://"+address+keys)
	rig.Must(t, rig.All(servesKeys, m.attached)())
	rig.Equal(t, m.pid(heartbeat), beating)
	rig.Contains(t, m.units(), "enabled "+keysSocket, "running "+publisher)
	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	m.healthcert(t, "verify", "--all").Exits(t, 0, "200, with Nomad's keys", "compare jwks.env")
	m.healthcert(t, "config", "jwks").Exits(t, 0, rig.Read(t, m.path("etc/healthcert/jwks.env")))

	m.run(t, "systemctl", "stop", publisher).Must(t)
	m.healthcert(t, "verify").Exits(t, 1, "no answer at "+address)
	impostor := &http.Server{Addr: address, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"keys":[]}`)) })}
	go func() { _ = impostor.ListenAndServe() }()
	rig.Eventually(t, "the impostor listens", rig.Listening(address))
	m.healthcert(t, "verify").Exits(t, 1, "not with Nomad's keys")
	rig.Must(t, impostor.Close())

	m.healthcert(t, "down").Exits(t, 0, "logins by workload identity will fail")
	rig.Equal(t, m.units(), "")
	m.healthcert(t, "up").Must(t)
	rig.Must(t, rig.All(servesKeys, m.attached)())

	m.healthcert(t, "down", "--checker", "jwks").Exits(t, 0, "with the checker consul.", "jwks.env")
	rig.Equal(t, m.units(), units)
	m.healthcert(t, "down", "--purge").Must(t)
}
