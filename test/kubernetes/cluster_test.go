// Package kubernetes_test checks deploy/kubernetes against a real kube-apiserver and,
// with the tag "system", runs it on a real kubelet.
package kubernetes_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// examples names each manifest's Deployment.
var examples = map[string]string{
	"exec-probe.yaml":      "orders-exec",
	"relay-sidecar.yaml":   "orders-relay",
	"trust.yaml":           "orders-trust",
	"renewer-sidecar.yaml": "orders-renewer",
}

const (
	nodeName = "node-1"
	// argoBase holds a stand-in for Argo CD, and kustomizations that apply the components to it.
	argoBase = "test/kubernetes/testdata/argocd"
)

func manifest(name string) string { return filepath.Join(rig.Root(), "deploy", "kubernetes", name) }

// A cluster has the namespace "shop", which admits only restricted pods.
type cluster struct{ *rig.Kubernetes }

func startCluster(t *testing.T) cluster {
	c := cluster{rig.StartKubernetes(t)}
	c.apply(t, rig.Fields{"apiVersion": "v1", "kind": "Namespace", "metadata": rig.Fields{
		"name": "shop", "labels": rig.Fields{"pod-security.kubernetes.io/enforce": "restricted"},
	}}).Must(t)
	c.kubectl(t, "create", "serviceaccount", "default").Must(t)
	return c
}

// kubectl fails on a warning too, such as one about a deprecated field.
func (c cluster) kubectl(t *testing.T, args ...string) rig.Cmd {
	return c.Kubectl(t, append([]string{"--namespace=shop", "--warnings-as-errors"}, args...)...)
}

func (c cluster) apply(t *testing.T, object rig.Fields) rig.Cmd {
	cmd := c.kubectl(t, "apply", "--server-side", "--validate=strict", "--filename=-")
	cmd.Stdin = object.JSON(t)
	return cmd
}

func (c cluster) get(t *testing.T, object, path string) string {
	t.Helper()
	return c.kubectl(t, "get", object, "--output=jsonpath="+path).Must(t)
}

// pod returns the pod that a Deployment would create, with the Deployment's name, since
// the cluster has no controllers or scheduler. Pods are validated more strictly than templates.
func (c cluster) pod(t *testing.T, deployment string) rig.Fields {
	var spec rig.Fields
	rig.Must(t, json.Unmarshal([]byte(c.get(t, "deployment/"+deployment, "{.spec.template.spec}")), &spec))
	spec["nodeName"] = nodeName
	return rig.Fields{"apiVersion": "v1", "kind": "Pod", "metadata": rig.Fields{"name": deployment}, "spec": spec}
}

func (c cluster) put(t *testing.T, kind, name string, data rig.Fields) {
	field := map[string]string{"Secret": "stringData", "ConfigMap": "data"}[kind]
	c.apply(t, rig.Fields{"apiVersion": "v1", "kind": kind, "metadata": rig.Fields{"name": name}, field: data}).Must(t)
}

func (c cluster) putTLS(t *testing.T, name string, cert, ca rig.Cert) {
	c.put(t, "Secret", name, rig.Fields{"tls.crt": rig.Read(t, cert.CertFile), "tls.key": rig.Read(t, cert.KeyFile), "ca.crt": rig.Read(t, ca.CertFile)})
}
