package deploy_test

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func packer(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	return rig.Command(append([]string{rig.Peer(t, "packer")}, args...)...).With("HOME="+rig.Dir(t), "PACKER_NO_COLOR=1").In(inRepo("deploy/packer"))
}

func TestPackerTemplates(t *testing.T) {
	t.Parallel()
	packer(t, "fmt", "-check", "-diff", "-recursive", ".").Must(t)
	// Anything more would need the amazon plugin.
	packer(t, "validate", "-syntax-only", "amazon-ebs").Must(t)

	key := filepath.Join(rig.Dir(t), "key.pem")
	rig.Write(t, key, rig.Read(t, rig.NewCA(t).KeyFile))
	validate := func(pkg string) rig.Cmd {
		return packer(t, "validate", "-var=host=127.0.0.1", "-var=ssh_private_key_file="+key, "-var=package="+pkg, "ssh")
	}
	validate(rig.Write(t, filepath.Join(rig.Dir(t), odd+".deb"), "")).Must(t)
	validate("missing.deb").Exits(t, 1, "missing.deb")

	// The system test runs only the ssh template, so the other must have the same steps.
	steps := func(template string) string {
		_, text, found := strings.Cut(rig.Read(t, inRepo("deploy/packer/"+template+"/image.pkr.hcl")), "provisioner ")
		rig.Equal(t, found, true)
		return text
	}
	rig.Equal(t, steps("amazon-ebs"), steps("ssh"))
	rig.Lacks(t, steps("ssh"), "--checker", "--group")
}

func TestImageCheck(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	pem := rig.Read(t, ca.KeyFile)
	must := func(data []byte, err error) []byte {
		rig.Must(t, err)
		return data
	}
	rsaKey, err := rsa.GenerateKey(nil, 2048)
	rig.Must(t, err)
	_, edKey, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)

	openssl := func(args ...string) []byte {
		return []byte(rig.Command(append([]string{rig.Peer(t, "openssl")}, append(args, "-passout", "pass:secret")...)...).Must(t))
	}
	withKey := openssl("pkcs12", "-export", "-in", ca.CertFile, "-inkey", ca.KeyFile)
	certsAlone := openssl("pkcs12", "-export", "-in", ca.CertFile, "-nokeys")
	keystore := func(kind string) []byte {
		dir := rig.Dir(t)
		rig.Command(rig.Peer(t, "keytool"), "-importkeystore", "-srckeystore", rig.Write(t, filepath.Join(dir, "in"), withKey), "-srcstorepass", "secret",
			"-destkeystore", "out", "-deststoretype", kind, "-deststorepass", "secret").In(dir).Must(t)
		return []byte(rig.Read(t, filepath.Join(dir, "out")))
	}

	clean := func() string {
		root := rig.Dir(t)
		for path, content := range map[string]string{
			"etc/nomad.d/ca.pem":            rig.Read(t, ca.CertFile),
			"etc/nomad.d/ca.der":            string(ca.Leaf().Raw),
			"etc/roots.p12":                 string(certsAlone),
			"etc/healthcert/bootstrap.args": "--node-ca\n",
			"etc/ssh/ssh_host_ecdsa_key":    pem,
			"usr/share/doc/sample.pem":      pem,
			"opt/parser.py":                 `HEADER = "-----BEGIN PRIVATE KEY-----"` + "\n",
		} {
			rig.Write(t, filepath.Join(root, path), content)
		}
		return root
	}
	check := func(root string, allowed ...string) rig.Cmd {
		return rig.Command(append([]string{inRepo("deploy/packer/check.sh"), "--root", root}, allowed...)...)
	}
	image := clean()
	rig.Program(t, "healthcert", "trust", "--from", ca.CertFile, "--out", filepath.Join(image, "trust")).Must(t)
	check(image).Exits(t, 0, "no key and no identity")

	baked := map[string][]byte{
		"/var/lib/healthcert/consul/cert.pem": []byte(rig.Read(t, ca.CertFile)),
		"/var/lib/healthcert/first-boot-done": nil,
		"/etc/healthcert/healthcert.hcl":      []byte(`node = "a"`),
		"/var/lib/healthcert/secrets/id":      []byte("a"),
		"/var/lib/healthcert/consul-token":    []byte("a"),
		"/etc/healthcert/secrets/secret-id":   []byte("a"),
		"/etc/healthcert/consul-token":        []byte("a"),
		"/usr/local/etc/" + odd:               []byte(pem),
		"/opt/key.json":                       must(json.Marshal(pem)),
		"/opt/pkcs8":                          must(x509.MarshalPKCS8PrivateKey(ca.Key)),
		"/opt/pkcs8-rsa":                      must(x509.MarshalPKCS8PrivateKey(rsaKey)),
		"/opt/pkcs8-ed25519":                  must(x509.MarshalPKCS8PrivateKey(edKey)),
		"/opt/sec1":                           must(x509.MarshalECPrivateKey(ca.Key.(*ecdsa.PrivateKey))),
		"/opt/pkcs1":                          x509.MarshalPKCS1PrivateKey(rsaKey),
		"/opt/pkcs12":                         withKey,
		"/opt/pkcs12-clear":                   openssl("pkcs12", "-export", "-in", ca.CertFile, "-inkey", ca.KeyFile, "-keypbe", "NONE"),
		"/opt/pkcs8-encrypted":                openssl("pkcs8", "-topk8", "-in", ca.KeyFile, "-outform", "DER"),
		"/opt/pkcs8-3des":                     openssl("pkcs8", "-topk8", "-in", ca.KeyFile, "-outform", "DER", "-v1", "PBE-SHA1-3DES"),
		"/opt/jks":                            keystore("JKS"),
		"/opt/jceks":                          keystore("JCEKS"),
	}
	for name, saved := range rig.Saved(pem) {
		baked["/etc/nomad.d/"+name] = saved
	}
	for path, content := range baked {
		root := clean()
		rig.Write(t, filepath.Join(root, path), content)
		check(root).Exits(t, 1, "  "+path+"\n")
		if strings.HasPrefix(path, "/opt/") {
			check(root, "/opt/*").Must(t)
		}
	}
}
