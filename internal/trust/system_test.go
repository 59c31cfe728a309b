package trust

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestASystemDirectoryGivesWhatOpenSSLFindsInIt(t *testing.T) {
	t.Parallel()
	issuer := rig.NewCA(t)
	server := issuer.Agent(t, "server").CertFile
	public, corp, other := newCA(t), ca(issuer.Leaf().Raw), newCA(t)
	first, second := corp.hashedName(t, 0), corp.hashedName(t, 1)
	for name, c := range map[string]struct {
		files     map[string]string
		isTrusted bool
	}{
		"a hashed link":       {map[string]string{"corp.pem": corp.pem(), first: "-> corp.pem"}, true},
		"a hashed file":       {map[string]string{first: corp.pem()}, true},
		"the second number":   {map[string]string{first: public.pem(), second: corp.pem()}, true},
		"no link":             {map[string]string{"corp.pem": corp.pem()}, false},
		"a second bundle":     {map[string]string{"corp.crt": public.pem() + corp.pem()}, false},
		"another's hash":      {map[string]string{other.hashedName(t, 0): corp.pem()}, false},
		"behind a linked one": {map[string]string{public.hashedName(t, 0): public.pem() + corp.pem()}, false},
		"a gap":               {map[string]string{second: corp.pem()}, false},
		"after a dead link":   {map[string]string{first: "-> nowhere", second: corp.pem()}, false},
		"DER":                 {map[string]string{first: string(corp)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files := map[string]string{"etc/ssl/certs/ca-certificates.crt": public.pem()}
			for name, text := range c.files {
				files["etc/ssl/certs/"+name] = text
			}
			job := Job{Out: t.TempDir(), System: tree(t, files)}
			dir := filepath.Join(job.System, "etc/ssl/certs")
			verify := rig.Command(rig.Peer(t, "openssl"), "verify", "-no-CAfile", "-no-CAstore", "-CApath", dir, server)
			rig.Equal(t, verify.Run(t).Code == 0, c.isTrusted)
			warnings := fmt.Sprint(build(t, job).Warnings)
			if !c.isTrusted {
				rig.Must(t, checkTrustsExactly(job.Out, public))
				rig.Contains(t, warnings, dir, issuer.Leaf().Subject.CommonName, "no hashed link", "--from")
				job.From = []string{issuer.CertFile}
				warnings = fmt.Sprint(build(t, job).Warnings)
			}
			rig.Must(t, checkTrustsExactly(job.Out, public, corp))
			rig.Lacks(t, warnings, "no hashed link")
		})
	}
}
