package rig_test

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// wantModel fails the test unless the model answers the client. The real agent never answers this request with 404.
func wantModel(t *testing.T, api rig.Client) {
	t.Helper()
	reply, err := api.Do(put, "/v1/agent/check/update/none", passing)
	rig.Must(t, err)
	rig.Equal(t, reply.Status, http.StatusNotFound)
}

// freezeKillAndRestart expects the client to see each of these as it would with no proxy.
func freezeKillAndRestart(t *testing.T, consul *rig.Consul, api rig.Client) {
	t.Helper()
	wantModel(t, api)
	consul.Signal(t, syscall.SIGSTOP)
	ended := make(chan error, 1)
	go func() {
		_, err := api.Do(get, "/v1/agent/self", "")
		ended <- err
	}()
	select {
	case err := <-ended:
		t.Fatalf("a request to a frozen agent ended, with the error %v", err)
	case <-time.After(time.Second):
	}

	consul.Kill()
	_, err := api.Get("/v1/agent/self")
	rig.Fails(t, err, "dial", "connection refused")
	rig.Fails(t, <-ended)

	consul.Start(t)
	wantModel(t, api)
	consul.Reload(t)
	wantModel(t, api)
}

func TestTheProxyKeepsConsulsTLS(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{Current: true, TLS: true})
	freezeKillAndRestart(t, consul, consul.API())

	for _, cert := range []rig.Cert{{}, rig.NewCA(t).Agent(t, "server.dc1.consul")} {
		stranger := consul.API()
		stranger.TLS = rig.TLSConfig(consul.CA.Pool(), cert)
		_, err := stranger.Do(get, "/v1/agent/self", "")
		rig.Fails(t, err)
	}
}

func TestTheProxyHasTheDefaultPortOnAHost(t *testing.T) {
	t.Parallel()
	lan := rig.NewLAN(t)
	server := rig.StartConsul(t, rig.ConsulOptions{Current: true, ACL: true, Host: lan.Host})
	client := server.StartClient(t, rig.ClientOptions{Name: "client", Host: lan.Join(t)})
	wantModel(t, server.API())

	fromAfar := client.API()
	fromAfar.Base, fromAfar.From = "http://"+client.Host.IP+":8500", lan.Host
	freezeKillAndRestart(t, client, fromAfar)
}

func TestTheVariableTurnsTheProxyOn(t *testing.T) {
	t.Setenv("TEST_CONSUL", "current")
	wantModel(t, rig.StartConsul(t, rig.ConsulOptions{}).API())

	t.Setenv("TEST_CONSUL", "")
	reply, err := rig.StartConsul(t, rig.ConsulOptions{}).API().Do(put, "/v1/agent/check/update/none", passing)
	rig.Must(t, err)
	rig.Equal(t, reply.Status, http.StatusInternalServerError)
}
