// Package trust_test runs "healthcert trust" as a user without privileges, and
// then real TLS clients with its output as their only trust.
package trust_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

const nobody = 54321

var aboutACertificate = regexp.MustCompile(`(?i)certificate`)

func unprivileged(c rig.Cmd) rig.Cmd {
	if os.Geteuid() == 0 {
		return c.As(nobody, nobody)
	}
	return c
}

// emptyDir returns a directory like a Kubernetes emptyDir volume: writable by everyone,
// and owned by another user.
func emptyDir(t *testing.T) string {
	dir := rig.Dir(t)
	rig.Must(t, os.Chmod(dir, 0o777))
	return dir
}

// trust returns a "healthcert trust" command with no PATH, so that it can run no other
// program.
func trust(t *testing.T, args ...string) rig.Cmd {
	return unprivileged(rig.Program(t, "healthcert", append([]string{"trust"}, args...)...).With("PATH="))
}

// serveRepository serves a git repository over HTTPS.
func serveRepository(t *testing.T, cert rig.Cert) string {
	dir := rig.Dir(t)
	rig.Command(rig.Peer(t, "git"), "init", "--bare", dir).Must(t)
	rig.Command(rig.Peer(t, "git"), "--git-dir", dir, "update-server-info").Must(t)
	server := httptest.NewUnstartedServer(http.FileServer(http.Dir(dir)))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func goClient(t *testing.T) string {
	path := filepath.Join(rig.Dir(t), "get")
	rig.Command("go", "build", "-o", path, "./testdata/get").With("CGO_ENABLED=0").Must(t)
	return path
}

// javaClient returns the command line of a program that fetches a URL with a JVM's default trust.
func javaClient(t *testing.T, url string, properties ...string) []string {
	java, classes := []string{rig.Peer(t, "java"), "-XX:TieredStopAtLevel=1"}, rig.Dir(t)
	rig.Command(slices.Concat(java, []string{"-m", "jdk.compiler/com.sun.tools.javac.Main", "-d", classes, "testdata/Get.java"})...).Must(t)
	return slices.Concat(java, properties, []string{"-cp", classes, "Get", url})
}

func TestClientsAcceptAPrivateCA(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	server := ca.Agent(t, "git.example.com")
	url := serveRepository(t, server)
	get := goClient(t)

	out, none := emptyDir(t), rig.Dir(t)
	bundle := filepath.Join(out, "ca-certificates.crt")
	// These clients cannot start without a CA file, so give them an unrelated root.
	unrelated := rig.NewCA(t).CertFile
	curl, git, openssl := rig.Peer(t, "curl"), rig.Peer(t, "git"), rig.Peer(t, "openssl")
	clients := map[string]rig.Cmd{
		"curl, bundle":    rig.Command(curl, "-q", "-fsS", "--cacert", bundle, "--capath", none, url),
		"curl, hashed":    rig.Command(curl, "-q", "-fsS", "--cacert", unrelated, "--capath", out, url),
		"git, bundle":     rig.Command(git, "ls-remote", url).With("GIT_SSL_CAINFO="+filepath.Join(out, "ca-bundle.crt"), "GIT_SSL_CAPATH="+none),
		"git, hashed":     rig.Command(git, "ls-remote", url).With("GIT_SSL_CAINFO="+unrelated, "GIT_SSL_CAPATH="+out),
		"openssl, bundle": rig.Command(openssl, "verify", "-no-CApath", "-no-CAstore", "-CAfile", bundle, server.CertFile),
		"openssl, hashed": rig.Command(openssl, "verify", "-no-CAfile", "-no-CAstore", "-CApath", out, server.CertFile),
		"Go, bundle":      rig.Command(get, url).With("SSL_CERT_FILE="+bundle, "SSL_CERT_DIR="+none),
		"Java":            rig.Command(javaClient(t, url, "-Djavax.net.ssl.trustStore="+filepath.Join(out, "java/cacerts"))...),
		"Go, directory":   rig.Command(get, url).With("SSL_CERT_FILE="+unrelated, "SSL_CERT_DIR="+out),
	}
	expect := func(accepted bool) {
		t.Helper()
		for name, client := range clients {
			r := unprivileged(client).In(none).With("HOME="+none, "NO_PROXY=*", "no_proxy=*").Run(t)
			if (r.Code == 0) != accepted || !accepted && !aboutACertificate.MatchString(r.Output()) {
				t.Errorf("%s exited %d, and accepted should be %t:\n%s", name, r.Code, accepted, r.Output())
			}
		}
	}
	trust(t, "--out", out, "--system").Exits(t, 0, "certificates, written")
	expect(false)
	trust(t, "--out", out, "--system", "--from", ca.CertFile, "--optional", "/no/such/place").Exits(t, 0, "written")
	expect(true)
	trust(t, "--out", out, "--system", "--from", ca.CertFile).Exits(t, 0, "unchanged")
	trust(t, "--out", out, "--system", "--from", ca.KeyFile).Exits(t, 1, ca.KeyFile)
	expect(true)
	trust(t, "--out", out, "--system").Exits(t, 0, "written")
	expect(false)
}

func TestThePageAddsAPrivateCA(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	page, url := rig.OpenPage(t, "trust.md", ca), serveRepository(t, ca.Agent(t, "git.example.com"))
	follow := func(source rig.Cert) rig.Cmd {
		return page.Command(t, "Add a private CA", "/ca-sources", source.CertFile, "/trust", "trust", "https://git.corp.example/", url).With("no_proxy=*")
	}
	follow(rig.NewCA(t)).Exits(t, 60, "certificate")
	follow(ca).Exits(t, 0, "certificates, written")
}

// The output is mounted where a pod would mount it, in a mount namespace of the test's own.
func TestClientsNeedNoSettingUnderTheMount(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	ca, home := rig.NewCA(t), rig.Dir(t)
	server := ca.Agent(t, "git.example.com")
	url, out := serveRepository(t, server), emptyDir(t)
	plain := func(args ...string) rig.Cmd {
		return rig.Command(append([]string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", "env", "-i", "HOME=" + home}, args...)...).In(home)
	}
	mounted := func(c rig.Cmd) rig.Cmd {
		c.Args = append([]string{"unshare", "--mount", "--propagation=private", "sh", "-c", `mount --bind "$0" /etc/ssl/certs && exec "$@"`, out}, c.Args...)
		return c
	}
	trust(t, "--out", out, "--system", "--from", ca.CertFile).Must(t)
	for _, client := range []rig.Cmd{
		plain(rig.Peer(t, "curl"), "-fsS", url),
		plain(rig.Peer(t, "git"), "ls-remote", url),
		plain(rig.Peer(t, "openssl"), "verify", server.CertFile),
		plain(goClient(t), url),
		plain(javaClient(t, url)...),
	} {
		if r := client.Run(t); r.Code == 0 || !aboutACertificate.MatchString(r.Output()) {
			t.Errorf("without the mount, %s exited %d:\n%s", client.Args, r.Code, r.Output())
		}
		mounted(client).Must(t)
	}
	mounted(plain(rig.Binary(t, "healthcert"), "trust", "--out", out, "--system")).Exits(t, 1, "would read the output itself")
}

// The machine's directory is replaced in a mount namespace of the test's own.
func TestSystemMakesCurlTrustNoMoreThanItDid(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	ca, certs, out := rig.NewCA(t), rig.Dir(t), emptyDir(t)
	url := serveRepository(t, ca.Agent(t, "git.example.com"))
	rig.Write(t, filepath.Join(certs, "ca-certificates.crt"), rig.Read(t, rig.NewCA(t).CertFile))
	rig.Write(t, filepath.Join(certs, "corp.pem"), rig.Read(t, ca.CertFile))
	under := func(dir string, args ...string) rig.Cmd {
		const script = `mount --bind "$0" /etc/ssl/certs && exec env -i "$@"`
		launcher := []string{"unshare", "--mount", "--propagation=private", "sh", "-c", script, dir}
		return rig.Command(append(launcher, args...)...)
	}
	build := under(certs, rig.Binary(t, "healthcert"), "trust", "--system", "--out", out)
	curlExits := func(code int) {
		t.Helper()
		for _, dir := range []string{certs, out} {
			under(dir, rig.Peer(t, "curl"), "-q", "-fsS", url).Exits(t, code)
		}
	}
	build.Exits(t, 0, "/etc/ssl/certs/corp.pem", "left out", "--from")
	curlExits(60)
	rig.Command(rig.Peer(t, "openssl"), "rehash", certs).Must(t)
	rig.Lacks(t, build.Exits(t, 0).Output(), "left out")
	curlExits(0)
}

func TestTheSystemsRootsAreAllStillThere(t *testing.T) {
	t.Parallel()
	system, err := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	if err != nil {
		rig.Missing(t, "this test compares with a Debian-style bundle: %v", err)
	}
	out := emptyDir(t)
	trust(t, "--out", out, "--system", "--from", rig.NewCA(t).CertFile).Must(t)

	got := map[string]bool{}
	for _, b := range pemfile.Blocks([]byte(rig.Read(t, filepath.Join(out, "ca-certificates.crt")))) {
		got[string(b.Bytes)] = true
	}
	for _, b := range pemfile.Blocks(system) {
		if !got[string(b.Bytes)] {
			t.Errorf("the system's root at line %d is missing", b.Line)
		}
	}

	// OpenSSL, given the same files, must choose the same names.
	names, _ := filepath.Glob(filepath.Join(out, "????????.[0-9]"))
	rig.Equal(t, len(names), len(got))
	rehashed := t.TempDir()
	for _, name := range names {
		rig.Write(t, filepath.Join(rehashed, filepath.Base(name)+".pem"), rig.Read(t, name))
	}
	rig.Command(rig.Peer(t, "openssl"), "rehash", rehashed).Must(t)
	for _, name := range names {
		target, err := os.Readlink(filepath.Join(rehashed, filepath.Base(name)))
		rig.Must(t, err)
		rig.Equal(t, target[:8], filepath.Base(name)[:8])
	}

	// os.Root refuses a link that is absolute or leaves the directory.
	root, err := os.OpenRoot(out)
	rig.Must(t, err)
	defer root.Close()
	rig.Must(t, fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil {
			_, err = root.Stat(name)
		}
		return err
	}))
}

func TestAFailedWriteLeavesTheOutputWhole(t *testing.T) {
	t.Parallel()
	out, first := emptyDir(t), rig.NewCA(t)
	trust(t, "--out", out, "--from", first.CertFile).Exits(t, 0, "1 certificate, written")
	before := rig.Snapshot(t, out)
	larger := trust(t, "--out", out, "--system")
	limited := larger
	limited.Args = append([]string{"/bin/sh", "-c", `ulimit -f 8; exec "$@"`, "sh"}, larger.Args...)
	limited.Exits(t, 1, out, "file too large")
	rig.Equal(t, rig.Snapshot(t, out), before)
	larger.Exits(t, 0, "written")
}

func TestWatchFollowsASourceUntilSIGTERM(t *testing.T) {
	t.Parallel()
	out, source := emptyDir(t), filepath.Join(rig.Dir(t), "ca, with a comma")
	trust(t, "--watch", "--out", out, "--from", source).Exits(t, 1, source, "does not exist")
	rig.Write(t, source, rig.Read(t, rig.NewCA(t).CertFile))
	watcher := trust(t, "--watch", "--out", out, "--from", source).Start(t)
	watcher.Await(t, "the first build", watcher.Logged("roots=1"))
	added := rig.Read(t, rig.NewCA(t).CertFile)
	rig.Write(t, source, rig.Read(t, source)+added)
	watcher.Await(t, "the second build", watcher.Logged("roots=2"))
	rig.Contains(t, rig.Read(t, filepath.Join(out, "ca-bundle.crt")), added)
	rig.Equal(t, watcher.Stop(t), 0)
}

func TestAStoreIsOpenedWithAPasswordFile(t *testing.T) {
	t.Parallel()
	dir, out := rig.Dir(t), emptyDir(t)
	password := rig.Write(t, filepath.Join(dir, "password"), "correct horse\n")
	store := rig.Write(t, filepath.Join(dir, "roots.p12"),
		rig.Command(rig.Peer(t, "openssl"), "pkcs12", "-export", "-nokeys", "-in", rig.NewCA(t).CertFile, "-passout", "file:"+password).Must(t))
	trust(t, "--out", out, "--from", store).Exits(t, 1, store, "--password-file")
	trust(t, "--out", out, "--from", store, "--password-file", password).Exits(t, 0, "1 certificate, written")
}

func TestUsage(t *testing.T) {
	t.Parallel()
	out := emptyDir(t)
	trust(t, "--system").Exits(t, 2, "--out is required")
	trust(t, "--out", out).Exits(t, 2, "--system, --from or --optional is required")
	trust(t, "--out", out, "--system", "--password-file", "").Exits(t, 2, "--password-file needs a file")
	trust(t, "--out", out, "--from", "").Exits(t, 2, "--from needs a path")
	rig.Must(t, os.Chmod(out, 0o555))
	trust(t, "--out", out, "--system").Exits(t, 1, out, "can write")
}
