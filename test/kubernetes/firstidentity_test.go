package kubernetes_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/guard/grpcguard"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	// usersImage differs from the other manifests' image, so it can come only from the page's commands.
	usersImage     = "registry.test/healthcert:1.0"
	delegateSecret = "secret/orders.shop-delegate"
)

// newUser deploys the server, and returns the page in a directory that stands for the repository and for
// the user's home. programs is the directory that holds healthcert.
func (c cluster) newUser(t *testing.T, ca rig.Cert, programs string) *rig.Page {
	c.putTLS(t, "orders-tls", ca.Agent(t, "orders.shop.svc"), ca)
	c.kubectl(t, "apply", "--filename", filepath.Join(rig.Root(), "test/kubernetes/testdata/orders.yaml")).Must(t)

	page := rig.ReadPage(t, "kubernetes.md")
	giveCA(t, page, ca)
	rig.Must(t, os.Symlink(filepath.Join(rig.Root(), "deploy"), filepath.Join(page.Dir, "deploy")))
	path := programs + ":" + filepath.Dir(rig.Peer(t, "kubectl")) + ":" + os.Getenv("PATH")
	page.Env = []string{"PATH=" + path, "HOME=" + page.Dir, "KUBECONFIG=" + c.Kubeconfig}
	page.Replacements = []string{"registry.example.com/healthcert:1.0", usersImage}
	return page
}

func giveCA(t *testing.T, page *rig.Page, ca rig.Cert) {
	rig.Write(t, filepath.Join(page.Dir, "ca.crt"), rig.Read(t, ca.CertFile))
	rig.Write(t, filepath.Join(page.Dir, "ca.key"), rig.Read(t, ca.KeyFile))
}

// countCommands counts the simple commands in a script, however they are joined or nested.
func countCommands(script string) int {
	script = regexp.MustCompile(`'[^']*'|\\\n`).ReplaceAllString(strings.TrimSpace(script), "")
	return len(regexp.MustCompile("[\n;&|(`]+").Split(script, -1))
}

func TestCountCommands(t *testing.T) {
	rig.Equal(t, countCommands("a 'x|y' \\\n  z\n"), 1)
	rig.Equal(t, countCommands("a && b | c; d $(e)\nf\n"), 6)
}

// listServices calls a method that is not the health service's, and returns the server's code.
func listServices(t *testing.T, address string, client, ca rig.Cert) codes.Code {
	config := rig.TLSConfig(ca.Pool(), client)
	config.ServerName = "orders.shop.svc"
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	request := &reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}
	const method = reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName
	return status.Code(conn.Invoke(t.Context(), method, request, new(reflectionpb.ServerReflectionResponse)))
}

// identityIn reads the identity in the sidecar's state directory.
func identityIn(t *testing.T, stateDir string) rig.Cert {
	combined := filepath.Join(stateDir, "probe", "combined.pem")
	return rig.Load(t, combined, combined)
}

// secretData returns the files of a Secret.
func (c cluster) secretData(t *testing.T, secret string) (data map[string][]byte) {
	rig.Must(t, json.Unmarshal([]byte(c.get(t, secret, "{.data}")), &data))
	return data
}

// delegate returns the delegate that the cluster holds.
func (c cluster) delegate(t *testing.T) rig.Cert {
	data := c.secretData(t, delegateSecret)
	path := rig.Write(t, filepath.Join(rig.Dir(t), "delegate.pem"), slices.Concat(data["cert.pem"], data["key.pem"]))
	return rig.Load(t, path, path)
}

// copiesOfKey lists the files under dir that hold a key, as PEM or as a Secret encodes it.
func copiesOfKey(t *testing.T, dir string, c rig.Cert) string {
	key, err := pemfile.EncodeKey(c.Key)
	rig.Must(t, err)
	grep := rig.Command("grep", "-rlF", "-f", "-", ".").In(dir)
	grep.Stdin = strings.Split(string(key), "\n")[1] + "\n" + base64.StdEncoding.EncodeToString(key)
	return grep.Run(t).Output()
}

// isSignedBy returns a check that the sidecar's identity comes from a delegate.
func isSignedBy(t *testing.T, stateDir string, delegate rig.Cert) func() error {
	return func() error { return identityIn(t, stateDir).Leaf().CheckSignatureFrom(delegate.Leaf()) }
}

// A sidecar runs the commands of the patch's container as its user, with directories in place of its volumes.
type sidecar struct {
	cluster
	spec                container
	configDir, stateDir string
}

func (c cluster) newSidecar(t *testing.T) sidecar {
	s := sidecar{cluster: c, spec: c.containers(t, "orders", "initContainers")[0], configDir: rig.Dir(t), stateDir: rig.Dir(t)}
	rig.Must(t, os.Chmod(s.stateDir, 0o777|fs.ModeSticky))
	s.project(t)
	return s
}

// project fills the projected volume from the API server as a kubelet does: each file is a link
// through "..data", which one rename replaces.
func (s sidecar) project(t *testing.T) {
	var volume struct {
		DefaultMode fs.FileMode
		Sources     []struct {
			Secret *struct {
				Name  string
				Items []struct{ Key, Path string }
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(s.get(t, "pod/orders", `{.spec.volumes[?(@.name=="healthcert-delegate")].projected}`)), &volume))
	config := s.get(t, "deployment/orders", `{.spec.template.metadata.annotations.healthcert\.hcl}`)
	content := map[string][]byte{"healthcert.hcl": fmt.Appendf(nil, "state_dir = %q\n%s", s.stateDir, config)}
	for _, source := range volume.Sources {
		if source.Secret == nil {
			continue
		}
		data := s.secretData(t, "secret/"+source.Secret.Name)
		if len(source.Secret.Items) == 0 {
			maps.Copy(content, data)
		}
		for _, item := range source.Secret.Items {
			content[item.Path] = data[item.Key]
		}
	}
	rig.Equal(t, strings.Join(slices.Sorted(maps.Keys(content)), " "), "ca.crt cert.pem healthcert.hcl key.pem")

	generation := fmt.Sprint("..", time.Now().UnixNano())
	rig.Must(t, os.Mkdir(filepath.Join(s.configDir, generation), 0o755))
	for name, data := range content {
		rig.Must(t, os.WriteFile(filepath.Join(s.configDir, generation, name), data, volume.DefaultMode))
		if err := os.Symlink("..data/"+name, filepath.Join(s.configDir, name)); !errors.Is(err, fs.ErrExist) {
			rig.Must(t, err)
		}
	}
	rig.Must(t, os.Symlink(generation, filepath.Join(s.configDir, "..data_tmp")))
	rig.Must(t, os.Rename(filepath.Join(s.configDir, "..data_tmp"), filepath.Join(s.configDir, "..data")))
}

func (s sidecar) command(t *testing.T, command []string) rig.Cmd {
	cmd := rig.Program(t, filepath.Base(command[0])).With("HEALTHCERT_CONFIG=" + filepath.Join(s.configDir, "healthcert.hcl"))
	for _, arg := range command[1:] {
		cmd.Args = append(cmd.Args, strings.Replace(arg, "/var/lib/healthcert", s.stateDir, 1))
	}
	return cmd.As(s.spec.SecurityContext.RunAsUser, s.spec.SecurityContext.RunAsGroup)
}

// serveOrders starts a guarded server at an address.
func serveOrders(t *testing.T, address string, ca rig.Cert, config guard.Config) (*grpc.Server, *health.Server) {
	server, err := grpcguard.NewServer(config, &tls.Config{
		Certificates: []tls.Certificate{*ca.Agent(t, "orders.shop.svc").TLS()},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(),
	})
	rig.Must(t, err)
	serving := health.NewServer()
	healthpb.RegisterHealthServer(server, serving)
	reflection.Register(server)
	ln, err := net.Listen("tcp", address)
	rig.Must(t, err)
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(server.Stop)
	return server, serving
}

// firstIdentity follows the page on a real API server, and runs the sidecar's commands on what that server then holds.
func (c cluster) firstIdentity(t *testing.T) {
	rig.NeedRoot(t)
	ca, port := rig.NewCA(t), rig.Port(t)
	page := c.newUser(t, ca, filepath.Dir(rig.Binary(t, "healthcert")))
	page.Replacements = append(page.Replacements, "8443", fmt.Sprint(port))
	rig.Equal(t, countCommands(page.Block(t, "A first identity", "sh")), 5)
	ownContainers := c.get(t, "deployment/orders", "{.spec.template.spec.containers}")
	output := page.Command(t, "A first identity").Must(t)
	c.apply(t, c.pod(t, "orders")).Must(t)

	first := c.delegate(t)
	rig.Contains(t, output, "expires "+ca.Leaf().NotAfter.UTC().Format(time.RFC3339))
	rig.Equal(t, policy.IsSealed(first.Leaf()), true)
	rig.Equal(t, pemfile.HasPublicKey(ca.Leaf(), first.Key.Public()), false)
	rig.Equal(t, c.get(t, "deployment/orders", "{.spec.template.spec.containers}"), ownContainers)
	rig.Equal(t, copiesOfKey(t, page.Dir, ca), "./ca.key\n")
	rig.Equal(t, copiesOfKey(t, page.Dir, first), "")

	s := c.newSidecar(t)
	rig.Equal(t, s.spec.Image, usersImage)
	probe := s.command(t, s.spec.ReadinessProbe.Exec.Command)
	probe.Exits(t, 1, "cannot tell")
	renewer := s.command(t, s.spec.Command).Start(t)
	renewer.Await(t, "there is an identity", s.command(t, []string{"healthcert", "status"}).ExitsWith(t, 0))

	address := rig.Loopback(port)
	name, nameBelow, otherName := rig.Name(t, "orders.shop", policy.Health), rig.Name(t, "a.orders.shop", policy.Health), rig.Name(t, "payments.shop", policy.Health)
	roots := rig.Write(t, filepath.Join(rig.Dir(t), "ca.crt"), rig.Read(t, ca.CertFile))
	config := guard.Config{CAFile: roots, Allow: []policy.Name{nameBelow, otherName}, DenyFile: filepath.Join(rig.Dir(t), "denied")}
	server, _ := serveOrders(t, address, ca, config)
	probe.Exits(t, 2, "client certificate refused")
	server.Stop()
	config.Allow = append(config.Allow, name)
	_, serving := serveOrders(t, address, ca, config)
	probe.Exits(t, 0, "is SERVING")
	serving.Shutdown()
	probe.Exits(t, 2, "NOT_SERVING")
	serving.Resume()

	t.Run("the identity can call nothing else", func(t *testing.T) {
		rig.Equal(t, listServices(t, address, identityIn(t, s.stateDir), ca), codes.PermissionDenied)
		rig.Equal(t, listServices(t, address, ca.Agent(t, "client"), ca), codes.OK)
	})
	check := func(t *testing.T, client rig.Cert) rig.Cmd {
		return rig.Program(t, "healthprobe", "check", "--ca-file", ca.CertFile, "--cert-file", client.CertFile, "--key-file", client.KeyFile, "grpcs://"+address)
	}
	t.Run("the delegate can sign nothing else", func(t *testing.T) {
		for _, other := range []policy.Name{nameBelow, otherName} {
			check(t, first.Identity(t, other)).Exits(t, 2, "client certificate refused")
			check(t, ca.Identity(t, other)).Must(t)
		}
		check(t, first.Agent(t, "client")).Exits(t, 2, "client certificate refused")
		check(t, first.Identity(t, name)).Must(t)
	})
	t.Run("replacing the CA and the delegate", func(t *testing.T) {
		old := rig.Save(t, identityIn(t, s.stateDir).Pair)
		nextCA := rig.NewCA(t)
		giveCA(t, page, nextCA)
		rig.Write(t, roots, rig.Read(t, ca.CertFile)+rig.Read(t, nextCA.CertFile))
		c.putTLS(t, "orders-tls", ca.Agent(t, "orders.shop.svc"), rig.Cert{CertFile: roots})
		page.Follow(t, "Replace the delegate")
		rig.Equal(t, c.get(t, delegateSecret, "{.metadata.annotations}"), "") // "kubectl apply" would copy the key there
		next := c.delegate(t)
		rig.Equal(t, copiesOfKey(t, page.Dir, next), "")
		rig.Fails(t, isSignedBy(t, s.stateDir, next)())
		s.project(t)
		renewer.Await(t, "the sidecar changes over", isSignedBy(t, s.stateDir, next))

		check(t, old).Must(t)
		serial := string(revocation.SerialOf(first.Leaf()))
		rig.Contains(t, output, "serial "+serial)
		rig.Write(t, config.DenyFile, serial+"\n")
		rig.Eventually(t, "the old delegate is refused", check(t, old).ExitsWith(t, 2))
		probe.Must(t)
	})
}
