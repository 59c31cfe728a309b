//go:build system && linux

package kubernetes_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	nodeIP     = "10.99.0.1"
	pauseImage = "registry.example.com/pause:1.0"
)

// nodePrograms are what startNode runs, the last three as CNI plugins.
var nodePrograms = []string{"kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "ip", "ptp", "host-local", "loopback"}

// archive returns a tar of the files. Content that starts with "-> " makes a symbolic link.
func archive(t *testing.T, files map[string]string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if target, isLink := strings.CutPrefix(files[name], "-> "); isLink {
			rig.Must(t, w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		rig.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}))
		_, err := w.Write([]byte(files[name]))
		rig.Must(t, err)
	}
	rig.Must(t, w.Close())
	return out.String()
}

// image returns an image of one layer, as "docker save" writes it.
func image(t *testing.T, tag string, files map[string]string, command ...string) string {
	layer := archive(t, files)
	return archive(t, map[string]string{
		"layer.tar": layer,
		"config.json": rig.Fields{
			"os": "linux", "architecture": runtime.GOARCH, "config": rig.Fields{"Cmd": command, "Env": []string{"PATH=/usr/bin"}, "User": "65532:65532"},
			"rootfs": rig.Fields{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(layer)))}},
		}.JSON(t),
		"manifest.json": "[" + rig.Fields{"Config": "config.json", "RepoTags": []string{tag}, "Layers": []string{"layer.tar"}}.JSON(t) + "]",
	})
}

// startNode starts containerd with the images, and a kubelet. Neither makes a
// cgroup, so the pods' limits are not enforced and none is left behind.
func startNode(t *testing.T, c cluster, images ...string) {
	const socket = "/run/containerd/containerd.sock"
	dir := rig.Dir(t)
	rig.Write(t, filepath.Join(dir, "cni", "pods.conflist"), `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.99.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
	containerd := rig.Command(rig.Peer(t, "containerd"), "--config", rig.Write(t, filepath.Join(dir, "containerd.toml"), fmt.Sprintf(`
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
  containerd.snapshotter = "native"
  cni = {bin_dir = %q, conf_dir = %q}
`, pauseImage, filepath.Join(rig.Root(), ".peers", "bin"), filepath.Join(dir, "cni")))).Start(t)
	ctr := func(args ...string) rig.Cmd {
		return rig.Command(append([]string{rig.Peer(t, "ctr"), "--address", socket, "--namespace=k8s.io"}, args...)...)
	}
	containerd.Await(t, "containerd answers", ctr("version").ExitsWith(t, 0))
	for _, image := range images {
		load := ctr("images", "import", "--snapshotter=native", "-")
		load.Stdin = image
		load.Must(t)
	}

	kubelet := rig.Command(rig.Peer(t, "kubelet"), "--kubeconfig", c.Kubeconfig, "--hostname-override", nodeName, "--node-ip", nodeIP,
		rig.TrustBundleGates+",KubeletInUserNamespace=true", "--config", rig.Write(t, filepath.Join(dir, "kubelet.yaml"), fmt.Sprintf(`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
address: %s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
syncFrequency: 3s
`, socket, nodeIP))).Start(t)
	kubelet.Await(t, "the node is ready", func() error {
		if r := c.kubectl(t, "get", "node", nodeName, "--output=jsonpath="+readyPath).Run(t); r.Stdout != "True" {
			return errors.New(r.Output())
		}
		return nil
	})
}
