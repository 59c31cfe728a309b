//go:build system && linux

package kubernetes_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const readyPath = `{.status.conditions[?(@.type=="Ready")].status}`

// TestSystemPods runs the manifests as they are. It supplies only what their comments ask for.
func TestSystemPods(t *testing.T) {
	if !inSandbox() {
		newStage(t, "vault").rerun(t)
		return
	}
	prepareSandbox(t)
	s := site{cluster: startCluster(t), ca: rig.NewCA(t), partner: rig.NewCA(t), extra: rig.NewCA(t), debian: rig.NewCA(t), alpine: rig.NewCA(t), redHat: rig.NewCA(t)}
	startNode(t, s.cluster, s.images(t)...)
	s.supply(t)
	s.supplyVault(t)
	s.kubectl(t, "apply", "--filename", manifest("")).Must(t)

	further := map[string]func(*testing.T, string){"orders-exec": s.brokenProbe, "orders-trust": s.trust, "orders-renewer": s.renewal}
	for file, pod := range examples {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			s.run(t, pod)
			s.awaitReady(t, pod, "True")
			s.exec(t, pod, "orders", "toggle").Must(t)
			s.awaitReady(t, pod, "False")
			rig.Eventually(t, "the kubelet names the cause", s.event(t, pod, "NOT_SERVING"))
			s.exec(t, pod, "orders", "toggle").Must(t)
			s.awaitReady(t, pod, "True")
			if check := further[pod]; check != nil {
				check(t, pod)
			}
			rig.Equal(t, strings.Trim(s.get(t, "pod/"+pod, "{.status..restartCount}"), "0 "), "")
		})
	}
	t.Run("argocd", s.argo)
}

// run starts a Deployment's pod, and describes it if the test fails.
func (s site) run(t *testing.T, pod string) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.kubectl(t, "describe", "pod", pod).Run(t).Output(), s.kubectl(t, "logs", pod, "--all-containers", "--ignore-errors", "--prefix").Run(t).Output())
		}
	})
	s.apply(t, s.pod(t, pod)).Must(t)
}

type site struct {
	cluster
	// ca signs the server and its clients. The others are only roots to trust.
	ca, partner, extra rig.Cert
	// Each kind of image has a root of its own.
	debian, alpine, redHat rig.Cert
}

// files maps each path in an image to its content.
type files = map[string]string

// withPrograms returns the content with the staged programs added.
func withPrograms(t *testing.T, content files, programs ...string) files {
	content = maps.Clone(content)
	for _, program := range programs {
		content["usr/bin/"+program] = rig.Read(t, filepath.Join(rig.Root(), "programs", program))
	}
	if slices.Contains(programs, "orders") {
		for _, tool := range []string{"toggle", "cat", "cp", "pidof", "pause", "argocd-cmp-server"} {
			content["usr/bin/"+tool] = "-> orders"
		}
	}
	return content
}

// images returns healthcert's image, and stand-ins for the others with their roots where each distribution keeps them.
func (s site) images(t *testing.T) []string {
	build := func(name string, content files, command string, programs ...string) string {
		return image(t, "registry.example.com/"+name, withPrograms(t, content, programs...), command)
	}
	const extracted = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
	debian := files{"etc/ssl/certs/ca-certificates.crt": rig.Read(t, s.debian.CertFile)}
	alpine := files{"etc/ssl/certs/ca-certificates.crt": rig.Read(t, s.alpine.CertFile), "etc/ssl/cert.pem": "-> certs/ca-certificates.crt"}
	redHat := files{
		extracted[1:]: rig.Read(t, s.redHat.CertFile), "etc/pki/tls/certs/ca-bundle.crt": "-> " + extracted,
		"etc/pki/tls/cert.pem": "-> " + extracted, "etc/ssl/certs": "-> ../pki/tls/certs",
	}
	return []string{
		build("healthcert:1.0", files{}, "healthcert", "healthcert", "healthgate", "healthprobe"),
		build("pause:1.0", files{}, "pause", "orders"),
		build("orders:1.0", debian, "orders", "orders", "healthcert", "healthprobe"),
		build("healthcert-cp:1.0", files{}, "pause", "orders", "healthcert"),
		build("argocd:9.9", debian, "pause", "orders"),
		build("cue-plugin:1.0", alpine, "pause", "orders"),
		build("tanka-plugin:1.0", redHat, "pause", "orders"),
	}
}

func (s site) supply(t *testing.T) {
	s.putTLS(t, "orders-tls", s.ca.Agent(t, "orders.shop.svc"), s.ca)
	s.putTLS(t, "orders-probe", s.ca.Agent(t, "probe"), s.ca)
	s.putTLS(t, "partner-ca", s.partner.Agent(t, "partner"), s.partner)
	s.put(t, "ConfigMap", "extra-roots", rig.Fields{"extra": rig.Read(t, s.extra.CertFile)})
	bundle := s.Kubectl(t, "create", "--filename=-") // it warns that the API is beta
	bundle.Stdin = rig.Fields{
		"apiVersion": "certificates.k8s.io/v1beta1", "kind": "ClusterTrustBundle",
		"metadata": rig.Fields{"name": "corporate-roots"}, "spec": rig.Fields{"trustBundle": rig.Read(t, s.ca.CertFile)},
	}.JSON(t)
	bundle.Must(t)
}

// supplyVault sets Vault up as docs/kubernetes.md says, but with a role that grants a minute.
func (s site) supplyVault(t *testing.T) {
	v := rig.StartVault(t)
	v.MountDelegate(t, "pki", s.ca)
	v.Allow(t, "pki", caconfig.Grant{Names: []policy.Name{rig.Name(t, "orders.shop", policy.Health)}, TTL: time.Minute})
	s.enableVaultLogin(t, v)
	v.Write(t, "auth/kubernetes/role/orders", rig.Fields{
		"bound_service_account_names": "orders", "bound_service_account_namespaces": "shop", "audience": "vault",
		"alias_name_source": "serviceaccount_name", "token_policies": "pki", "token_ttl": "5m",
	})
	v.Bind(t, "kubernetes", "shop/orders", "orders.shop")

	// Pods cannot reach the node's loopback, so Vault gets a load balancer.
	ca := rig.NewCA(t)
	cert := ca.Agent(t, "vault", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.ParseIP(nodeIP)} })
	ln, err := tls.Listen("tcp", nodeIP+":8200", &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for {
			pod, err := ln.Accept()
			if err != nil {
				return
			}
			go forward(pod, strings.TrimPrefix(v.URL, "https://"), v.API().TLS)
		}
	}()
	s.put(t, "ConfigMap", "vault", rig.Fields{"address": "https://" + ln.Addr().String(), "ca.crt": rig.Read(t, ca.CertFile)})
}

func forward(from net.Conn, address string, config *tls.Config) {
	defer from.Close()
	to, err := tls.Dial("tcp", address, config)
	if err != nil {
		return
	}
	go func() {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}()
	_, _ = io.Copy(from, to)
}

func (s site) exec(t *testing.T, pod, container string, command ...string) rig.Cmd {
	return s.kubectl(t, append([]string{"exec", pod, "--container", container, "--"}, command...)...)
}

func (s site) awaitReady(t *testing.T, pod, want string) {
	t.Helper()
	rig.Eventually(t, "Ready is "+want, func() error {
		time.Sleep(time.Second) // kubectl is costly
		if got := s.get(t, "pod/"+pod, readyPath); got != want {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
	t.Logf("Ready is %s", want)
}

func (s site) event(t *testing.T, pod, text string) func() error {
	return func() error {
		events := s.kubectl(t, "get", "events", "--field-selector=involvedObject.name="+pod, "--output=jsonpath={..message}").Must(t)
		if !strings.Contains(events, text) {
			return errors.New(events)
		}
		return nil
	}
}

// brokenProbe shows that a fault in the probe's own certificate makes the pod unready, but does not restart it.
func (s site) brokenProbe(t *testing.T, _ string) {
	const pod = "orders-expired"
	s.putTLS(t, "expired", s.ca.Agent(t, "probe", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), s.ca)
	apply := s.kubectl(t, "apply", "--filename=-")
	apply.Stdin = strings.NewReplacer("orders-exec", pod, "orders-probe", "expired", "periodSeconds: 10", "periodSeconds: 1").Replace(rig.Read(t, manifest("exec-probe.yaml")))
	apply.Must(t)
	s.run(t, pod)
	rig.Eventually(t, "readiness fails", s.event(t, pod, "Readiness probe failed: cannot tell"))
	time.Sleep(10 * time.Second) // three failed liveness probes would restart it
	rig.Equal(t, s.get(t, "pod/"+pod, readyPath+" {.status..restartCount}"), "False 0")
	rig.Fails(t, s.event(t, pod, "Liveness probe failed")())
}

// holds returns a check that a container's file has exactly the given roots.
func (s site) holds(t *testing.T, pod, container, path string, roots ...rig.Cert) func() error {
	return func() error {
		bundle := s.exec(t, pod, container, "cat", path).Must(t)
		for _, root := range roots {
			bundle = strings.Replace(bundle, rig.Read(t, root.CertFile), "+", 1)
		}
		if bundle != strings.Repeat("+", len(roots)) {
			return fmt.Errorf("with + for each expected root, %s in %s is:\n%s", path, container, bundle)
		}
		return nil
	}
}

func (s site) trust(t *testing.T, pod string) {
	const bundle = "/etc/ssl/certs/ca-certificates.crt"
	rig.Must(t, s.holds(t, pod, "orders", bundle, s.debian, s.ca, s.partner, s.extra)())
	next := rig.NewCA(t)
	s.put(t, "ConfigMap", "extra-roots", rig.Fields{"next.txt": rig.Read(t, next.CertFile)})
	rig.Eventually(t, "the sidecar follows the ConfigMap", s.holds(t, pod, "orders", bundle, s.debian, s.ca, s.partner, next))
}

// argo is not parallel, so it ends before trust changes the ConfigMap.
func (s site) argo(t *testing.T) {
	const pod = "argocd-repo-server"
	s.kubectl(t, "apply", "--kustomize", filepath.Join(rig.Root(), argoBase, "with-plugins")).Must(t)
	s.run(t, pod)
	s.awaitReady(t, pod, "True")
	for _, c := range []struct {
		container, path string
		own             rig.Cert
	}{
		{pod, "/etc/ssl/certs/ca-certificates.crt", s.debian},
		{"cue", "/etc/ssl/cert.pem", s.alpine},
		{"tanka", "/etc/pki/tls/certs/ca-bundle.crt", s.redHat},
		{"tanka", "/etc/pki/tls/cert.pem", s.redHat}, // through the subPath mount
	} {
		rig.Must(t, s.holds(t, pod, c.container, c.path, c.own, s.ca, s.partner, s.extra)())
	}
}

// renewal waits until the pod's first identities have expired, and finds it still Ready.
func (s site) renewal(t *testing.T, pod string) {
	issued := func() *x509.Certificate {
		paths, _ := filepath.Glob("/var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/identity/probe/cert.pem")
		rig.Equal(t, len(paths), 1)
		certs, err := pemfile.Certificates(paths[0])
		rig.Must(t, err)
		return certs[0]
	}
	first := issued()
	rig.Equal(t, first.URIs[0].String(), "healthcert://orders.shop.global.nomad/health")
	since := s.get(t, "pod/"+pod, `{.status.conditions[?(@.type=="Ready")]}`)
	time.Sleep(time.Until(first.NotAfter) + 20*time.Second) // and three more probes
	rig.Equal(t, issued().NotAfter.After(time.Now()), true)
	rig.Equal(t, s.get(t, "pod/"+pod, `{.status.conditions[?(@.type=="Ready")]}`), since)
}
