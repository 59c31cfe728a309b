package servers_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const consulLeader = "/v1/status/leader"

// A consulServer is one of two, so that the loss of either costs the other its leader.
type consulServer struct {
	server
	rpcAddress string
	command    rig.Cmd
}

func newConsulServers(t *testing.T) (servers [2]consulServer) {
	t.Helper()
	ca, serf := rig.NewCA(t), [2]int{rig.Port(t), rig.Port(t)}
	cert := ca.Agent(t, "server.dc1.consul")
	for i := range servers {
		dir, https, rpc := rig.Dir(t), rig.Port(t), rig.Port(t)
		config := rig.Write(t, filepath.Join(dir, "consul.hcl"), fmt.Sprintf(`
node_name              = "consul-%d"
data_dir               = %q
server                 = true
bootstrap_expect       = 2
bind_addr              = "127.0.0.1"
retry_join             = [%q]
retry_interval         = "1s"
disable_update_check   = true
disable_host_node_id   = true
ca_file                = %q
cert_file              = %q
key_file               = %q
verify_incoming        = true
verify_outgoing        = true
verify_server_hostname = true
acl {
  enabled        = true
  default_policy = "deny"
}
performance {
  raft_multiplier = 1
}
ports {
  http     = -1
  dns      = -1
  serf_wan = -1
  https    = %d
  server   = %d
  serf_lan = %d
}
`, i, filepath.Join(dir, "data"), rig.Loopback(serf[1-i]), ca.CertFile, cert.CertFile, cert.KeyFile, https, rpc, serf[i]))
		servers[i] = consulServer{
			server:     server{heading: "Consul", address: rig.Loopback(https), serverCAFile: ca.CertFile, clientCA: ca},
			rpcAddress: rig.Loopback(rpc),
			command:    rig.Command(rig.Peer(t, "consul"), "agent", "-config-file", config),
		}
	}
	return servers
}

// ping calls Status.Ping at the server's RPC port.
func (s consulServer) ping(config *tls.Config) error {
	const (
		startTLS, startRPC = "\x03", "\x00"
		request            = "\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01" + "\x80" // a header and no arguments, in MessagePack
	)
	conn, err := net.Dial("tcp", s.rpcAddress)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	fmt.Fprint(conn, startTLS) // a failed write shows in the read
	secure := tls.Client(conn, config)
	fmt.Fprint(secure, startRPC+request)
	_, err = secure.Read(make([]byte, 1))
	return err
}

func TestConsul(t *testing.T) {
	t.Parallel()
	servers := newConsulServers(t)
	h := followPage(t, servers[0].server)
	direct := h.direct(t)
	first, second := servers[0].command.Start(t), servers[1].command.Start(t)
	first.Await(t, "the relay passes", h.passes())
	h.assertNeedsCertificate(t, consulLeader)

	t.Run("the key opens both ports, and ACLs limit it", func(t *testing.T) {
		rig.Eventually(t, "a write is denied", hasStatus(direct, http.MethodPut, "/v1/kv/a", http.StatusForbidden))
		rig.Must(t, servers[0].ping(direct.TLS))
		rig.Fails(t, servers[0].ping(rig.TLSConfig(h.clientCA.Pool(), rig.Cert{})))
	})

	second.Kill()
	first.Await(t, "the relay fails", rig.All(direct.Answers(consulLeader, `""`), h.fails()))
	h.relay.Await(t, "the log says why", h.relay.Logged("(expected a match for `:[0-9]+`)"))
	h.check(t, consulLeader).Exits(t, 0, "answered 200") // without the flag

	servers[1].command.Start(t).Await(t, "the relay passes again", h.passes())
}
