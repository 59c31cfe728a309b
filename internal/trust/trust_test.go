package trust

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// A ca is a certificate in DER.
type ca []byte

func newCA(t testing.TB, tweaks ...rig.Tweak) ca {
	t.Helper()
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	template := pemfile.RootTemplate()
	for _, tweak := range tweaks {
		tweak(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	return der
}

func (c ca) pem() string { return block(pemfile.TypeCertificate, c) }

// hashedName returns the name that OpenSSL tries for the certificate after n others.
func (c ca) hashedName(t testing.TB, n int) string {
	t.Helper()
	return fmt.Sprint(strings.TrimSpace(openssl(t, "x509 -noout -subject_hash -in", save(t, c.pem()))), ".", n)
}

func block(label string, data []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: data}))
}

// opensslCA makes a CA with openssl, for certificates that crypto/x509 cannot create.
func opensslCA(t *testing.T, flags ...string) ca {
	t.Helper()
	args := []string{rig.Peer(t, "openssl"), "req", "-x509", "-nodes", "-keyout", filepath.Join(t.TempDir(), "key"), "-subj", "/CN=odd", "-outform", "DER", "-newkey", "ec"}
	return ca(rig.Command(append(args, flags...)...).Must(t))
}

// tree writes files into a new directory. Content that starts with "-> " makes a symlink.
func tree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			rig.Must(t, os.Symlink(target, path))
		} else {
			rig.Write(t, path, content)
		}
	}
	return dir
}

func build(t testing.TB, job Job) Result {
	t.Helper()
	result, err := job.Build(t.Context())
	rig.Must(t, err)
	return result
}

// checkTrustsExactly checks that both bundles, the hashed names and Java's store each hold exactly the given roots.
func checkTrustsExactly(out string, roots ...ca) error {
	var want []string
	for _, root := range roots {
		want = append(want, root.pem())
	}
	slices.Sort(want)
	for _, pattern := range []string{"ca-certificates.crt", "ca-bundle.crt", "????????.[0-9]*"} {
		var got []string
		paths, _ := filepath.Glob(filepath.Join(out, pattern))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			got = slices.AppendSeq(got, strings.SplitAfterSeq(string(data), "-----END CERTIFICATE-----\n"))
			got = got[:len(got)-1]
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s holds %d roots, not the %d expected ones", pattern, len(got), len(want))
		}
	}
	store, err := os.ReadFile(filepath.Join(out, javaStore))
	if err != nil {
		return err
	}
	certs, err := readPKCS12(store, nil)
	if err != nil || len(certs) != len(roots) || slices.ContainsFunc(certs, func(c []byte) bool { return !slices.Contains(want, ca(c).pem()) }) {
		return fmt.Errorf("Java's store holds %d roots, not the %d expected ones: %w", len(certs), len(roots), err)
	}
	return nil
}

// describe lists names, modes, link targets and content.
func describe(t *testing.T, dir string) string {
	t.Helper()
	var out strings.Builder
	rig.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		rig.Must(t, err)
		info, err := entry.Info()
		target, _ := os.Readlink(filepath.Join(dir, name))
		data, _ := os.ReadFile(filepath.Join(dir, name))
		fmt.Fprintln(&out, name, info.Mode(), target, string(data))
		return err
	}))
	return out.String()
}

func TestEveryFileEncodingIsRead(t *testing.T) {
	t.Parallel()
	a, b := newCA(t), newCA(t)
	both := a.pem() + b.pem()
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(both)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, content := range map[string]string{
		"PEM":              both,
		"DER":              string(a) + string(b),
		"CRLF":             strings.ReplaceAll(both, "\n", "\r\n"),
		"byte-order marks": "\ufeff" + a.pem() + "\ufeff" + b.pem(),
		"UTF-16":           string(wide),
		"indented":         "    " + strings.ReplaceAll(both, "\n", "\n    "),
		"folded by YAML":   strings.ReplaceAll(both, "\n", " "),
		"no newlines":      strings.TrimSpace(a.pem()) + strings.TrimSpace(b.pem()),
		"text around":      "Bag Attributes\n    friendlyName: a\n" + a.pem() + "# b\n" + b.pem(),
		"repeated":         both + both,
		"other labels":     block("X509 CERTIFICATE", a) + block(pemfile.TypeTrusted, b),
	} {
		t.Run(name, func(t *testing.T) {
			job := Job{Out: t.TempDir(), From: []string{tree(t, map[string]string{"any name.txt": content})}}
			rig.Equal(t, fmt.Sprint(build(t, job)), "{2 true []}")
			rig.Must(t, checkTrustsExactly(job.Out, a, b))
		})
	}
}

func TestSystemLayouts(t *testing.T) {
	t.Parallel()
	a, b, distrusted := newCA(t), newCA(t), newCA(t)
	both := a.pem() + b.pem()
	for name, files := range map[string]map[string]string{
		"Debian": {
			"etc/ssl/certs/ca-certificates.crt": both, "etc/ssl/certs/a.pem": "-> ../../../usr/share/ca-certificates/a.crt", "etc/ssl/certs/java/cacerts": "binary",
			"usr/share/ca-certificates/a.crt": a.pem(), "usr/share/ca-certificates/deselected.crt": distrusted.pem(),
		},
		"Debian with a copied root": {
			"etc/ssl/certs/ca-certificates.crt": a.pem(),
			"etc/ssl/certs/corp.pem":            b.pem(), "etc/ssl/certs/" + b.hashedName(t, 0): "-> corp.pem",
		},
		"Alpine":               {"etc/ssl/certs/ca-certificates.crt": both, "etc/ssl/cert.pem": "-> certs/ca-certificates.crt"},
		"Alpine, bundle alone": {"etc/ssl/cert.pem": both},
		"Red Hat": {
			"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem": both, "etc/pki/ca-trust/extracted/pem/email-ca-bundle.pem": distrusted.pem(),
			"etc/pki/tls/certs/ca-bundle.crt": "-> ../../ca-trust/extracted/pem/tls-ca-bundle.pem", "etc/pki/tls/certs/Makefile": "all:",
			"etc/pki/tls/certs/ca-bundle.trust.crt": block(pemfile.TypeTrusted, distrusted), "etc/ssl/certs": "-> ../pki/tls/certs",
		},
		"older Red Hat": {"etc/pki/tls/certs/ca-bundle.crt": both},
		"SUSE": {
			"var/lib/ca-certificates/ca-bundle.pem": both, "var/lib/ca-certificates/pem/a.pem": a.pem(),
			"etc/ssl/ca-bundle.pem": "-> ../../var/lib/ca-certificates/ca-bundle.pem", "etc/ssl/certs": "-> ../../var/lib/ca-certificates/pem",
		},
		"no bundle":    {"etc/ssl/certs/" + a.hashedName(t, 0): a.pem(), "etc/ssl/certs/" + b.hashedName(t, 0): b.pem()},
		"empty bundle": {"etc/ssl/certs/ca-certificates.crt": "", "etc/ssl/cert.pem": both},
	} {
		t.Run(name, func(t *testing.T) {
			job := Job{Out: t.TempDir(), System: tree(t, files)}
			rig.Equal(t, fmt.Sprint(build(t, job)), "{2 true []}")
			rig.Must(t, checkTrustsExactly(job.Out, a, b))
		})
	}
	t.Run("none", func(t *testing.T) {
		_, err := Job{Out: t.TempDir(), System: t.TempDir(), From: []string{tree(t, map[string]string{"a": both})}}.Build(t.Context())
		rig.Fails(t, err, "--system found no roots", "application's own image")
	})
}

func TestUnusualCertificatesAreWarnings(t *testing.T) {
	t.Parallel()
	good := newCA(t)
	expired := newCA(t, func(c *x509.Certificate) { c.NotAfter = time.Date(2020, 2, 3, 0, 0, 0, 0, time.UTC) })
	early := newCA(t, func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) })
	negative := opensslCA(t, "-pkeyopt", "ec_paramgen_curve:P-256", "-set_serial", "-5")
	brainpool := opensslCA(t, "-pkeyopt", "ec_paramgen_curve:brainpoolP256r1")
	leaf := ca(rig.NewCA(t).Agent(t, "leaf").Leaf().Raw)
	kept := good.pem() + expired.pem() + early.pem() + negative.pem() + brainpool.pem() + leaf.pem() + block("X509 CRL", good)
	common := []string{"expired on 2020-02-03", "not valid before", "negative serial", "elliptic curve", "(leaf) is not a CA", `"X509 CRL"`}

	source := tree(t, map[string]string{"kept": kept, "README": "our roots"})
	rig.Must(t, syscall.Mkfifo(filepath.Join(source, "pipe"), 0o600))
	system := tree(t, map[string]string{
		"etc/ssl/certs/ca-certificates.crt": newCA(t).pem()[:200] + "\n" + kept + ca("junk").pem(),
		"etc/ssl/certs/gone.pem":            "-> nowhere",
		"etc/ssl/certs/server.key":          block("PRIVATE KEY", good),
	})
	for _, c := range []struct {
		job  Job
		more []string
	}{
		{Job{Out: t.TempDir(), From: []string{source}}, []string{"README holds no certificate", "pipe is not a regular file"}},
		{Job{Out: t.TempDir(), System: system}, []string{"at line 1 is truncated", "is damaged", "gone.pem is a link to nothing", "server.key: it holds a private key"}},
	} {
		warnings := build(t, c.job).Warnings
		rig.Contains(t, strings.Join(warnings, "\n"), slices.Concat(common, c.more)...)
		rig.Equal(t, len(warnings), len(common)+len(c.more))
		rig.Must(t, checkTrustsExactly(c.job.Out, good, expired, early, negative, brainpool, leaf))
		rig.Command(rig.Peer(t, "openssl"), "verify", "-CAfile", filepath.Join(c.job.Out, "ca-bundle.crt"), rig.Write(t, filepath.Join(t.TempDir(), "good"), good.pem())).Must(t)
	}
}

func TestABadSourceNamesItsFileAndChangesNothing(t *testing.T) {
	t.Parallel()
	old, good := newCA(t), newCA(t)
	key := rig.Read(t, rig.NewCA(t).KeyFile)
	goodFile := rig.Write(t, filepath.Join(t.TempDir(), "good"), good.pem())
	signature := slices.Clone(good)
	signature[len(signature)-1]++
	for name, c := range map[string]struct{ content, cause string }{
		"tls.key":       {key, "private key at line 1"},
		"combined":      {good.pem() + key, "private key"},
		"der.key":       {string(pemfile.Blocks([]byte(key))[0].Bytes), "private key"},
		"cut.key":       {key[:100], "private key"},
		"encrypted.key": {block("ENCRYPTED PRIVATE KEY", good), "private key"},
		"cut":           {good.pem() + good.pem()[:300], "is truncated"},
		"cut.der":       {string(good[:200]), "is truncated"},
		"headless":      {good.pem()[100:], "no BEGIN line"},
		"not base64":    {strings.Replace(good.pem(), "MII", "M*I", 1), "is damaged"},
		"line lost":     {strings.Join(slices.Delete(strings.SplitAfter(good.pem(), "\n"), 3, 4), ""), "is damaged"},
		"one byte":      {signature.pem(), "its own signature"},
		"trailing":      {append(slices.Clone(good), 0, 0).pem(), "other data follows"},
		"encoded twice": {base64.StdEncoding.EncodeToString([]byte(good.pem())), "base64 -d"},
		"page.crt":      {"<html>Not found</html>", "holds no certificate"},
		"dangling":      {"-> nowhere", "link to nothing"},
		"huge":          {strings.Repeat("#", 16<<20+1), "over the limit of 16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			out := t.TempDir()
			build(t, Job{Out: out, From: []string{tree(t, map[string]string{"old": old.pem()})}})
			before := rig.Snapshot(t, out)
			dir := tree(t, map[string]string{"good": good.pem(), name: c.content})
			for _, job := range []Job{{Out: out, From: []string{dir}}, {Out: out, From: []string{goodFile}, Optional: []string{dir}}} {
				_, err := job.Build(t.Context())
				rig.Fails(t, err, filepath.Join(dir, name), c.cause, "nothing was written")
				rig.Lacks(t, err.Error(), strings.Split(key, "\n")[1])
				rig.Equal(t, rig.Snapshot(t, out), before)
			}
			rig.Must(t, os.Remove(filepath.Join(dir, name)))
			build(t, Job{Out: out, From: []string{dir}})
			rig.Must(t, checkTrustsExactly(out, good))
		})
	}
}

func TestOnlyOptionalSourcesMayBeMissingOrEmpty(t *testing.T) {
	t.Parallel()
	root := newCA(t)
	dir := tree(t, map[string]string{"root": root.pem(), "empty": "", "volume/..data": "-> ..v1", "volume/..v1/bundle.pem": "\n"})
	for name, cause := range map[string]string{"missing": "does not exist", "empty": "holds no certificate", "volume": "holds no certificate"} {
		out, path := filepath.Join(t.TempDir(), "out"), filepath.Join(dir, name)
		_, err := Job{Out: out, From: []string{filepath.Join(dir, "root"), path}}.Build(t.Context())
		rig.Fails(t, err, path, cause, "--optional")
		_, err = Job{Out: out, Optional: []string{path}}.Build(t.Context())
		rig.Fails(t, err, "would trust nothing")
		rig.Equal(t, fmt.Sprint(build(t, Job{Out: out, From: []string{filepath.Join(dir, "root")}, Optional: []string{path}})), "{1 true []}")
	}
}

func TestDirectories(t *testing.T) {
	t.Parallel()
	a, b, c, stale := newCA(t), newCA(t), newCA(t), newCA(t)
	dir := tree(t, map[string]string{
		// A volume in the middle of an update: "gone" is not yet unlinked, and "nested" not yet linked.
		"volume/..data": "-> ..v2", "volume/..v1/gone": stale.pem(), "volume/..v2/a": a.pem(), "volume/..v2/nested/b": b.pem(),
		"volume/a": "-> ..data/a", "volume/gone": "-> ..data/gone",
		"plain/.hidden": c.pem(), "plain/._c.crt": "resource fork", "plain/.git/x": stale.pem(), "plain/loop": "-> ..",
	})
	job := Job{Out: filepath.Join(dir, "plain", "out"), From: []string{dir}}
	rig.Equal(t, fmt.Sprint(build(t, job)), "{3 true []}")
	rig.Must(t, checkTrustsExactly(job.Out, a, b, c))

	// The output lies inside the source, and must not be read as part of it.
	rig.Must(t, os.Remove(filepath.Join(dir, "plain", ".hidden")))
	build(t, job)
	rig.Must(t, checkTrustsExactly(job.Out, a, b))
}

func TestTheOutputIsNeverASource(t *testing.T) {
	t.Parallel()
	system := tree(t, map[string]string{"etc/ssl/cert.pem": newCA(t).pem()})
	out := t.TempDir()
	build(t, Job{Out: out, System: system})
	for _, path := range []string{out, filepath.Join(out, "current"), filepath.Join(out, "ca-bundle.crt")} {
		_, err := Job{Out: out, From: []string{path}}.Build(t.Context())
		rig.Fails(t, err, path, "part of the output")
	}
	rig.Must(t, os.Symlink(out, filepath.Join(system, "etc/ssl/certs")))
	_, err := Job{Out: out, System: system}.Build(t.Context())
	rig.Fails(t, err, "--system would read the output itself")
}

func TestFilesOfOtherProgramsAreLeftAlone(t *testing.T) {
	t.Parallel()
	from := []string{tree(t, map[string]string{"a": newCA(t).pem()})}
	for _, name := range []string{"ca-certificates.crt", "current/notes", "0123abcd.0"} {
		out := tree(t, map[string]string{name: "theirs"})
		before := rig.Snapshot(t, out)
		_, err := Job{Out: out, From: from}.Build(t.Context())
		rig.Fails(t, err, "directory of its own")
		rig.Equal(t, rig.Snapshot(t, out), before)
	}
	used := Job{Out: t.TempDir(), From: from}
	rig.Equal(t, len(build(t, used).Warnings), 0)
	added := rig.Write(t, filepath.Join(used.Out, "0123abcd.0"), "theirs")
	rig.Contains(t, fmt.Sprint(build(t, used).Warnings), added, "clients trust it")
	rig.Equal(t, rig.Read(t, added), "theirs")

	for _, name := range []string{"java/cacerts", "java"} {
		job := Job{Out: tree(t, map[string]string{name: "theirs"}), From: from}
		rig.Contains(t, fmt.Sprint(build(t, job).Warnings), "Java does not get these roots")
		rig.Equal(t, build(t, job).Changed, false)
		rig.Equal(t, rig.Read(t, filepath.Join(job.Out, name)), "theirs")
	}
}

func TestTheSameRootsGiveTheSameTree(t *testing.T) {
	t.Parallel()
	sameName := func(c *x509.Certificate) { c.Subject.CommonName = "twin" }
	a, b, c := newCA(t, sameName), newCA(t, sameName), newCA(t)
	one := Job{Out: filepath.Join(t.TempDir(), "out"), From: []string{tree(t, map[string]string{"all": a.pem() + b.pem() + c.pem()})}}
	two := Job{Out: filepath.Join(t.TempDir(), "out"), From: []string{tree(t, map[string]string{"1": string(c), "2": b.pem() + c.pem()}), tree(t, map[string]string{"0": a.pem()})}}
	build(t, one)
	build(t, two)
	rig.Must(t, checkTrustsExactly(one.Out, a, b, c))
	rig.Equal(t, describe(t, one.Out), describe(t, two.Out))

	before := rig.Snapshot(t, one.Out)
	rig.Equal(t, build(t, one).Changed, false)
	rig.Equal(t, rig.Snapshot(t, one.Out), before)
}

func TestARunRepairsTheOutput(t *testing.T) {
	t.Parallel()
	root := newCA(t)
	job := Job{Out: t.TempDir(), From: []string{tree(t, map[string]string{"a": root.pem()})}}
	build(t, job)
	hashed, _ := filepath.Glob(filepath.Join(job.Out, "*.0"))
	for _, damage := range []func() error{
		func() error { return os.Truncate(hashed[0], 0) }, // as after a power cut
		func() error { return os.Truncate(hashed[0], 0) },
		func() error { return os.Remove(hashed[0]) },
		func() error { return os.Remove(filepath.Join(job.Out, "current")) },
		func() error { return os.Truncate(filepath.Join(job.Out, javaStore), 0) },
		func() error { return os.RemoveAll(filepath.Join(job.Out, javaDir)) },
		func() error {
			remove := func(name string) error { return os.Remove(filepath.Join(job.Out, name)) }
			return errors.Join(remove(bundleNames[0]), remove(bundleNames[1]))
		},
		func() error { rig.Write(t, filepath.Join(job.Out, "ca-bundle.crt"), "edited"); return nil },
	} {
		rig.Must(t, damage())
		rig.Equal(t, build(t, job).Changed, true)
		rig.Must(t, checkTrustsExactly(job.Out, root))
	}
}

// updateVolume updates a volume in the kubelet's order of steps.
func updateVolume(t *testing.T, dir string, version int, files map[string]string) {
	name := fmt.Sprintf("..v%d", version)
	for file, content := range files {
		rig.Write(t, filepath.Join(dir, name, file), content)
	}
	rig.Must(t, os.Symlink(name, filepath.Join(dir, "..data_tmp")))
	rig.Must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	for file := range files {
		_ = os.Symlink("..data/"+file, filepath.Join(dir, file)) // it may be there already
	}
	rig.Must(t, os.RemoveAll(filepath.Join(dir, fmt.Sprintf("..v%d", version-1))))
}

func TestWatch(t *testing.T) {
	t.Parallel()
	a, b, c := newCA(t), newCA(t), newCA(t)
	job := Job{Out: t.TempDir(), From: []string{t.TempDir()}, Optional: []string{filepath.Join(t.TempDir(), "later")}}
	var log rig.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	rig.Fails(t, job.Watch(t.Context(), Pace{Interval: time.Millisecond}, logger), "holds no certificate")

	updateVolume(t, job.From[0], 1, map[string]string{"a": a.pem(), "README": "text"})
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- job.Watch(ctx, Pace{Interval: 20 * time.Millisecond, Grace: 50 * time.Millisecond}, logger)
	}()
	defer func() { stop(); rig.Must(t, <-done) }()
	await := func(what string, roots ...ca) {
		t.Helper()
		rig.Eventually(t, what, func() error { return checkTrustsExactly(job.Out, roots...) })
	}
	await("the first build", a)
	rig.Write(t, job.Optional[0], c.pem())
	await("an optional source appears", a, c)
	rig.Equal(t, strings.Count(log.String(), "README"), 1)

	updateVolume(t, job.From[0], 2, map[string]string{"b": b.pem()[:100]})
	rig.Eventually(t, "the error", log.Has("is truncated"))
	await("a root goes while another file is broken", c)
	updateVolume(t, job.From[0], 3, map[string]string{"b": b.pem()})
	await("one root replaces another", b, c)
	rig.Must(t, os.Remove(job.Optional[0]))
	await("an optional source goes", b)
	rig.Must(t, os.Remove(filepath.Join(job.Out, "ca-certificates.crt")))
	await("the output is restored", b)
}

func TestAVolumeIsReadWholeWhileItIsSwapped(t *testing.T) {
	t.Parallel()
	files := map[string]string{}
	for i := range 8 {
		files[fmt.Sprint(i)] = newCA(t).pem()
	}
	job := Job{Out: t.TempDir(), From: []string{t.TempDir()}}
	updateVolume(t, job.From[0], 0, files)
	for version := range 100 {
		failure := make(chan error)
		go func() {
			var err error
			for i := 0; i < 3 && err == nil; i++ {
				s, _ := job.collect(nil, readOptions{now: time.Now(), stopAtProblem: true})
				err = errors.Join(s.problems...)
				if err == nil && len(s.roots) != len(files) {
					err = fmt.Errorf("read %d roots of %d", len(s.roots), len(files))
				}
			}
			failure <- err
		}()
		updateVolume(t, job.From[0], version+1, files)
		rig.Must(t, <-failure)
	}
}

func TestLimits(t *testing.T) {
	t.Parallel()
	_, err := (&lister{entries: maxEntries}).readDir(tree(t, map[string]string{"one more": ""}))
	rig.Fails(t, err, "limit of 20000 files")

	s := newSet(readOptions{now: time.Now()})
	for i := range maxRoots - 1 {
		s.roots[fmt.Sprint(i)] = root{}
	}
	add := func() error {
		s.addSource(source{files: []file{{path: rig.Write(t, filepath.Join(t.TempDir(), "a"), newCA(t).pem())}}})
		return errors.Join(s.problems...)
	}
	rig.Must(t, add())
	rig.Fails(t, add(), "limit of 10000 certificates")

	padded := func(size int) error {
		_, _, err := parseCertificate(newCA(t, func(c *x509.Certificate) { c.SubjectKeyId = make([]byte, size) }))
		return err
	}
	rig.Must(t, padded(255<<10))
	rig.Fails(t, padded(256<<10), "limit of 256 KiB")
}

func FuzzParseRoot(f *testing.F) {
	seed := newCA(f)
	f.Add([]byte(seed))
	f.Add(slices.Concat([]byte(seed), []byte{0x30, 2, 0x30, 0})) // with trust settings
	f.Fuzz(func(t *testing.T, der []byte) {
		c, err := parseCandidate(pemfile.Block{Block: pem.Block{Type: pemfile.TypeTrusted, Bytes: slices.Clone(der)}}, false, time.Now())
		if err == nil && (len(c.der) == 0 || !bytes.HasPrefix(der, c.der)) {
			t.Fatal("parsing changed the certificate")
		}
	})
}
