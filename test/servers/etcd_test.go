package servers_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEtcd(t *testing.T) {
	t.Parallel()
	ca, metrics := rig.NewCA(t), rig.Addr(t)
	cert := ca.Agent(t, "etcd.test")
	page := rig.OpenPage(t, "other-servers.md", ca)
	page.Env = append(page.Env, "no_proxy=*")
	page.Replacements = []string{"10.0.0.1:2381", metrics}

	peers := map[string]string{"a": "http://" + rig.Addr(t), "b": "http://" + rig.Addr(t)}
	member := func(name, clientURL string, flags ...string) rig.Cmd {
		return rig.Command(append([]string{
			rig.Peer(t, "etcd"), "--name", name, "--data-dir", filepath.Join(rig.Dir(t), "data"),
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", peers[name], "--initial-advertise-peer-urls", peers[name], "--initial-cluster", "a=" + peers["a"] + ",b=" + peers["b"],
			"--client-cert-auth", "--trusted-ca-file", ca.CertFile, "--cert-file", cert.CertFile, "--key-file", cert.KeyFile,
		}, flags...)...)
	}
	clientURL := "https://" + rig.Addr(t)
	first := member("a", clientURL, strings.Fields(page.Block(t, "etcd", "text"))...).Start(t)
	startSecond := member("b", "https://"+rig.Addr(t))
	second := startSecond.Start(t)
	ask := page.Command(t, "etcd")
	first.Await(t, "etcd is healthy", ask.ExitsWith(t, 0))

	rig.Program(t, "healthprobe", "check", "--ca-file", ca.CertFile, clientURL+"/health").Exits(t, 2, "client certificate")
	withCertificate, open := rig.Client{Base: clientURL, TLS: rig.TLSConfig(ca.Pool(), cert)}, rig.Client{Base: "http://" + metrics}
	const readKey = `{"key": "YQ=="}`
	rig.Eventually(t, "the client port serves keys", func() error {
		_, err := withCertificate.OK(http.MethodPost, "/v3/kv/range", readKey)
		return err
	})
	_, err := open.OK(http.MethodPost, "/v3/kv/range", readKey)
	rig.Fails(t, err, "404")
	rig.Must(t, open.Answers("/metrics", "etcd_server_has_leader")())

	second.Kill()
	first.Await(t, "etcd has no leader", open.Answers("/metrics", "etcd_server_has_leader 0"))
	ask.Exits(t, 22, "503")
	startSecond.Start(t).Await(t, "etcd is healthy again", ask.ExitsWith(t, 0))
}
