package rig

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"testing"
)

// A Kubernetes is a real kube-apiserver on a real etcd. It serves
// ClusterTrustBundles, and has no controller, scheduler or node.
type Kubernetes struct {
	*Process
	// URL is the API server's address, and CAFile the CA that signed its certificate.
	URL, CAFile string
	// Kubeconfig is the path of a kubeconfig with an administrator's rights.
	Kubeconfig string
}

// TrustBundleGates turns on ClusterTrustBundles, in kube-apiserver and in the kubelet.
const TrustBundleGates = "--feature-gates=ClusterTrustBundle=true,ClusterTrustBundleProjection=true"

// StartKubernetes starts both servers and waits until they are ready.
func StartKubernetes(t testing.TB) *Kubernetes {
	t.Helper()
	dir, etcd, peer, port := Dir(t), "http://"+Addr(t), "http://"+Addr(t), Port(t)
	Command(Peer(t, "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer).Start(t)

	ca, token := NewCA(t), rand.Text()
	serving, signer := ca.Agent(t, "kubernetes"), ca.Agent(t, "service accounts")
	public, err := x509.MarshalPKIXPublicKey(signer.Key.Public())
	Must(t, err)
	k := &Kubernetes{URL: "https://" + Loopback(port), CAFile: ca.CertFile}
	k.Process = Command(Peer(t, "kube-apiserver"), "--etcd-servers", etcd,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port), "--endpoint-reconciler-type=none",
		"--tls-cert-file", serving.CertFile, "--tls-private-key-file", serving.KeyFile,
		"--token-auth-file", Write(t, filepath.Join(dir, "tokens.csv"), token+",admin,admin,system:masters\n"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-signing-key-file", signer.KeyFile,
		"--service-account-key-file", Write(t, filepath.Join(dir, "signer.pub"), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
		"--service-cluster-ip-range=10.96.0.0/24", "--kubelet-preferred-address-types=InternalIP",
		TrustBundleGates, "--runtime-config=certificates.k8s.io/v1beta1=true",
	).Start(t)
	k.Kubeconfig = Write(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
`, k.URL, k.CAFile, token))
	k.Await(t, "kube-apiserver is ready", Client{Base: k.URL, TLS: TLSConfig(ca.Pool(), Cert{})}.Answers("/readyz"))
	return k
}

// Kubectl returns a kubectl command that talks to this server.
func (k *Kubernetes) Kubectl(t testing.TB, args ...string) Cmd {
	t.Helper()
	return Command(append([]string{Peer(t, "kubectl")}, args...)...).With("KUBECONFIG="+k.Kubeconfig, "HOME="+filepath.Dir(k.Kubeconfig))
}
