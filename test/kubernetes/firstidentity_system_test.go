//go:build system && linux

package kubernetes_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/healthcert/healthcert/test/rig"
)

// TestSystemFirstIdentity follows the page for a Deployment that already runs, with a real kubelet and real rollouts.
func TestSystemFirstIdentity(t *testing.T) {
	if !inSandbox() {
		newStage(t, "kube-controller-manager").rerun(t)
		return
	}
	prepareSandbox(t)
	s := site{cluster: startCluster(t), ca: rig.NewCA(t)}
	startNode(t, s.cluster,
		image(t, pauseImage, withPrograms(t, files{}, "orders"), "pause"),
		image(t, "registry.example.com/orders:1.0", withPrograms(t, files{}, "orders"), "orders"),
		image(t, usersImage, withPrograms(t, files{}, "healthcert", "healthprobe"), "healthcert"))
	rig.Command(rig.Peer(t, "kube-controller-manager"), "--kubeconfig", s.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment-controller,replicaset-controller").Start(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.kubectl(t, "describe", "pods").Run(t).Output(), s.kubectl(t, "logs", "--selector=app=orders", "--all-containers", "--ignore-errors").Run(t).Output())
		}
	})
	page := s.newUser(t, s.ca, filepath.Join(rig.Root(), "programs"))
	s.kubectl(t, "rollout", "status", "deployment/orders", "--timeout", rig.Patience.String()).Must(t)

	page.Follow(t, "A first identity")
	rig.Contains(t, page.Command(t, "Check it").Must(t), "successfully rolled out", "valid  healthcert://orders.shop.global.nomad/health")
	pod, stateDir := s.onlyPod(t)

	t.Run("the application cannot read the keys", func(t *testing.T) {
		throughProc := func(program, path string) string {
			return "/proc/" + s.exec(t, pod, "orders", "pidof", program).Must(t) + "/root" + path
		}
		for _, key := range []string{"/etc/healthcert/key.pem", "/var/lib/healthcert/probe/key.pem"} {
			s.exec(t, pod, "orders", "cat", key).Exits(t, 1, "no such file")
			s.exec(t, pod, "orders", "cat", throughProc("healthcert", key)).Exits(t, 1, "permission denied")
		}
		s.exec(t, pod, "orders", "cat", throughProc("orders", "/etc/orders/tls/ca.crt")).Must(t)
	})
	t.Run("the identity can call nothing else", func(t *testing.T) {
		port := rig.Port(t)
		forward := s.kubectl(t, "port-forward", "--address=127.0.0.1", pod, fmt.Sprint(port, ":8443")).Start(t)
		forward.Await(t, "the port is forwarded", forward.Logged("Forwarding from"))
		rig.Equal(t, listServices(t, rig.Loopback(port), identityIn(t, stateDir), s.ca), codes.PermissionDenied)
		rig.Equal(t, listServices(t, rig.Loopback(port), s.ca.Agent(t, "client"), s.ca), codes.OK)
	})
	t.Run("the pod follows the server's health", func(t *testing.T) {
		s.exec(t, pod, "orders", "toggle").Must(t)
		s.awaitReady(t, pod, "False")
		rig.Eventually(t, "the kubelet names the cause", s.event(t, pod, "NOT_SERVING"))
		s.exec(t, pod, "orders", "toggle").Must(t)
		s.awaitReady(t, pod, "True")
	})
	t.Run("the pod stays Ready through a new delegate and renewals", func(t *testing.T) {
		const condition = `{.status.conditions[?(@.type=="Ready")]}`
		since := s.get(t, "pod/"+pod, condition)
		page.Follow(t, "Replace the delegate")
		rig.Eventually(t, "the sidecar changes over", isSignedBy(t, stateDir, s.delegate(t)))

		config := s.get(t, "pod/"+pod, `{.metadata.annotations.healthcert\.hcl}`)
		s.kubectl(t, "annotate", "--overwrite", "pod", pod, "healthcert.hcl="+strings.Replace(config, `"24h"`, `"20s"`, 1)).Must(t)
		var expires time.Time
		rig.Eventually(t, "the identity is short-lived", func() error {
			if expires = identityIn(t, stateDir).Leaf().NotAfter; time.Until(expires) > time.Minute {
				return fmt.Errorf("it expires at %s", expires)
			}
			return nil
		})
		time.Sleep(time.Until(expires) + 20*time.Second) // three failed probes would make the pod unready
		rig.Equal(t, identityIn(t, stateDir).Leaf().NotAfter.After(time.Now()), true)
		rig.Equal(t, s.get(t, "pod/"+pod, condition), since)
		rig.Equal(t, s.get(t, "pod/"+pod, "{.status..restartCount}"), "0 0")
	})
	t.Run("the sidecar works with an fsGroup and another user", func(t *testing.T) {
		s.kubectl(t, "patch", "deployment/orders", "--patch", `{"spec": {"template": {"spec": {"securityContext": {"fsGroup": 2000, "runAsUser": 1000}}}}}`).Must(t)
		rig.Contains(t, page.Command(t, "Check it").Must(t), "successfully rolled out", "valid  healthcert://")
	})
	t.Run("a delegate from the wrong CA stops the rollout", func(t *testing.T) {
		old, _ := s.onlyPod(t)
		giveCA(t, page, rig.NewCA(t))
		page.Follow(t, "Replace the delegate")
		s.kubectl(t, "rollout", "restart", "deployment/orders").Must(t)
		var next string
		rig.Eventually(t, "there is a new pod", func() error {
			if next = strings.TrimSpace(strings.Replace(s.get(t, "pods", "{.items[*].metadata.name}"), old, "", 1)); next == "" {
				return fmt.Errorf("there is only %s", old)
			}
			return nil
		})
		rig.Eventually(t, "its probe fails", s.event(t, next, "Readiness probe failed: cannot tell"))
		rig.Eventually(t, "the sidecar's log says why", s.logged(t, next, "by replacing its Secret"))
		rig.Eventually(t, "the old pod has seen the Secret too", s.logged(t, old, "by replacing its Secret"))
		s.exec(t, old, "healthcert", "healthcert", "status").Must(t)
		rig.Equal(t, s.get(t, "pod/"+old, readyPath)+" "+s.get(t, "pod/"+next, readyPath), "True False")

		giveCA(t, page, s.ca)
		page.Follow(t, "Replace the delegate", "Check it")
	})
}

// onlyPod waits for the end of a rollout's old pod. It returns the new pod, and its sidecar's state directory on the node.
func (s site) onlyPod(t *testing.T) (pod, stateDir string) {
	rig.Eventually(t, "one pod is left", func() error {
		if pod = s.get(t, "pods", "{.items[*].metadata.name}"); strings.Contains(pod, " ") {
			return fmt.Errorf("there are %s", pod)
		}
		return nil
	})
	return pod, filepath.Join("/var/lib/kubelet/pods", s.get(t, "pod/"+pod, "{.metadata.uid}"), "volumes/kubernetes.io~empty-dir/healthcert-identity")
}

// logged returns a check that the sidecar of a pod has logged a text.
func (s site) logged(t *testing.T, pod, text string) func() error {
	return func() error {
		if log := s.kubectl(t, "logs", pod, "--container=healthcert").Run(t).Output(); !strings.Contains(log, text) {
			return fmt.Errorf("the log is:\n%s", log)
		}
		return nil
	}
}
