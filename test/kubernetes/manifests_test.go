package kubernetes_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

type container struct {
	Name, Image     string
	Command         []string
	VolumeMounts    []struct{ Name, MountPath string }
	ReadinessProbe  struct{ Exec struct{ Command []string } }
	SecurityContext struct{ RunAsUser, RunAsGroup uint32 }
}

func (c cluster) containers(t *testing.T, pod, field string) (list []container) {
	rig.Must(t, json.Unmarshal([]byte(c.get(t, "pod/"+pod, "{.spec."+field+"}")), &list))
	return list
}

// trustRunsInEachImage checks that each container's trust is built in its own image.
func (c cluster) trustRunsInEachImage(t *testing.T, pod string, count int) {
	// If a source's feature is off, the API server silently drops the source.
	rig.Contains(t, c.get(t, "pod/"+pod, `{.spec.volumes[?(@.name=="ca-sources")].projected}`), "clusterTrustBundle", "secret", "configMap")
	builtIn := map[string]string{}
	for _, init := range c.containers(t, pod, "initContainers") {
		for _, mount := range init.VolumeMounts {
			if slices.Contains(init.Command, "--out="+mount.MountPath) {
				builtIn[mount.Name] = init.Image
			}
		}
	}
	containers := c.containers(t, pod, "containers")
	rig.Equal(t, len(containers), count)
	for _, app := range containers {
		var images []string
		for _, mount := range app.VolumeMounts {
			if strings.HasSuffix(mount.MountPath, "/certs") {
				images = append(images, builtIn[mount.Name])
			}
		}
		rig.Equal(t, strings.Join(images, " "), app.Image)
	}
}

func TestManifests(t *testing.T) {
	c := startCluster(t)
	files, _ := filepath.Glob(manifest("*.yaml"))
	rig.Equal(t, len(files), len(examples))
	c.kubectl(t, "apply", "--validate=strict", "--filename", manifest("")).Must(t)
	c.kubectl(t, "apply", "--validate=strict", "--kustomize", filepath.Join(rig.Root(), argoBase, "with-plugins")).Must(t)
	for _, deployment := range examples {
		c.apply(t, c.pod(t, deployment)).Must(t)
	}
	c.apply(t, c.pod(t, "argocd-repo-server")).Must(t)

	t.Run("trust", func(t *testing.T) { c.trustRunsInEachImage(t, "orders-trust", 1) })
	t.Run("Argo CD", func(t *testing.T) {
		c.trustRunsInEachImage(t, "argocd-repo-server", 3)
		rig.Equal(t, c.containers(t, "argocd-repo-server", "initContainers")[0].Name, "copy-healthcert")
		rig.Equal(t, c.containers(t, "argocd-repo-server", "containers")[0].Name, "argocd-repo-server")
	})
	t.Run("Argo CD with no plugin", func(t *testing.T) {
		apply := func(name string) rig.Cmd {
			return c.kubectl(t, "apply", "--validate=strict", "--kustomize", filepath.Join(rig.Root(), argoBase, name))
		}
		apply("missing-plugin").Exits(t, 1, "[name=cue].image")
		apply("plain").Must(t)
		pod := c.pod(t, "argocd-repo-server")
		pod["metadata"] = rig.Fields{"name": "plain"}
		c.apply(t, pod).Must(t)
		c.trustRunsInEachImage(t, "plain", 1)
		rig.Equal(t, c.get(t, "pod/plain", "{.spec.initContainers[*].name}"), "copy-healthcert trust-repo-server copyutil")
		rig.Equal(t, c.get(t, "pod/plain", `{.spec.volumes[?(@.name=="ca-sources")].projected.sources[*].*.optional}`), "true true true")
	})
	t.Run("a first identity", c.firstIdentity)
	t.Run("cert-manager", c.actAsCertManager)
	t.Run("the renewer's config", func(t *testing.T) {
		conf, err := config.Parse(config.DefaultPath, []byte(c.get(t, "configmap/orders-healthcert", `{.data.healthcert\.hcl}`)))
		rig.Must(t, err)
		rig.Equal(t, conf.Issuer.Vault.Auth.Method, config.AuthKubernetes)
		rig.Contains(t, c.get(t, "pod/orders-renewer", "{.spec.initContainers[*].command}"), `"--identity=`+conf.Identities[0].Dir+`"`)
	})
	t.Run("a faulty manifest is refused", func(t *testing.T) {
		for cause, edit := range map[string][2]string{
			"unknown field": {"periodSeconds", "periodSecond"},
			"Not found":     {"{name: probe, mountPath", "{name: absent, mountPath"},
		} {
			cmd := c.kubectl(t, "apply", "--validate=strict", "--filename=-")
			cmd.Stdin = strings.Replace(rig.Read(t, manifest("exec-probe.yaml")), edit[0], edit[1], 1)
			cmd.Exits(t, 1, cause)
		}
		pod := c.pod(t, "orders-exec")
		pod["metadata"] = rig.Fields{"name": "as-root"}
		delete(pod["spec"].(rig.Fields), "securityContext")
		c.apply(t, pod).Exits(t, 1, "violates PodSecurity")
	})
}
