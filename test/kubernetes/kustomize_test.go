package kubernetes_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Kustomize writes a patch in the style of its base, and each style must give the same result.
func TestTheArgoCDComponentsBuildOnAnyStyleOfYAML(t *testing.T) {
	t.Parallel()
	const head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: argocd-repo-server}\n" +
		"spec:\n  template:\n    spec:\n"
	const containers = `
      containers:
        - name: argocd-repo-server
          image: argocd
        - name: cue
          image: cue
        - name: tanka
          image: tanka`
	const initContainers, volumes = `
      initContainers:
        - name: copyutil`, `
      volumes:
        - name: plugins`
	const flowContainers = `[{"name": "argocd-repo-server", "image": "argocd"}, ` +
		`{"name": "cue", "image": "cue"}, {"name": "tanka", "image": "tanka"}]`
	build := func(t *testing.T, base string) string {
		dir := t.TempDir()
		rig.Must(t, os.CopyFS(filepath.Join(dir, "argocd"), os.DirFS(manifest("argocd"))))
		rig.Write(t, filepath.Join(dir, "base.yaml"), base)
		rig.Write(t, filepath.Join(dir, "kustomization.yaml"),
			"resources: [base.yaml]\ncomponents: [argocd, argocd/plugins/debian, argocd/plugins/redhat]\n")
		return rig.Command(rig.Peer(t, "kubectl"), "kustomize", dir).Must(t)
	}
	want := build(t, head+containers+initContainers+volumes)
	rig.Contains(t, want, "partner.pem", "name: trust-cue", "name: trust-tanka")
	for name, base := range map[string]string{
		"volumes":        head + containers + initContainers + "\n      volumes: [{name: plugins}]",
		"initContainers": head + containers + volumes + "\n      initContainers: [{name: copyutil}]",
		"containers":     head + initContainers + volumes + "\n      containers: " + flowContainers,
		"JSON": `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "argocd-repo-server"}, ` +
			`"spec": {"template": {"spec": {"initContainers": [{"name": "copyutil"}], "volumes": [{"name": "plugins"}], ` +
			`"containers": ` + flowContainers + `}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rig.Equal(t, build(t, base), want)
		})
	}
}
