package network_test

import (
	"testing"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

func TestParseHostPort(t *testing.T) {
	for text, remote := range map[string]bool{"127.0.0.1:1": true, "node_1.test:65535": true, "[::1]:80": true, "[fe80::1%eth0]:80": true, ":80": false} {
		address, err := network.ParseHostPort(text)
		rig.Must(t, err)
		rig.Equal(t, address.String(), text)
		rig.Equal(t, network.IsRemote(text), remote)
	}
	for _, text := range []string{"", "80", "host", "host:", "host:0", "host:65536", "host:http", "host:+1", "::1:80", "a b:1", "a#b:1", "a\nb:1", `a"b:1`} {
		_, err := network.ParseHostPort(text)
		rig.Fails(t, err, "is not HOST:PORT")
	}
}

func TestLocalAimsAtLoopbackOnlyForEveryInterface(t *testing.T) {
	for text, want := range map[string]string{
		":1": "127.0.0.1:1", "0.0.0.0:1": "127.0.0.1:1", "[::]:1": "127.0.0.1:1", "192.0.2.1:1": "192.0.2.1:1", "unix:///run/a:1": "unix:///run/a:1",
	} {
		address, err := network.ParseAddress(text)
		rig.Must(t, err)
		rig.Equal(t, address.Local().String(), want)
	}
}
