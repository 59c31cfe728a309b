package workload_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestThePublisherTakesItsSocketFromSystemd(t *testing.T) {
	t.Parallel()
	identity := rig.Dir(t)
	activate := func(address string, flags ...string) *rig.Process {
		args := []string{rig.Peer(t, "systemd-socket-activate"), "--listen", address, rig.Binary(t, "healthprobe"), "jwks", "--identity", identity, "gate://" + rig.Addr(t)}
		p := rig.Command(append(args, flags...)...).Start(t)
		p.Await(t, "the socket is there", rig.Listening(address))
		return p
	}
	for _, named := range []bool{false, true} {
		address := rig.Addr(t)
		activate(address, map[bool][]string{true: {"--listen", address}}[named]...)
		rig.Fails(t, rig.Client{Base: "http://" + address}.Answers(keysPath)(), "502", "no Nomad server's gate answered")
	}
	p := activate(rig.Addr(t), "--listen", rig.Addr(t))
	rig.Equal(t, p.Wait(t), 1)
	rig.Contains(t, p.Log(), "make them agree")
}
