package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// Each script starts with ca.pem, ca-key.pem, agent.pem and agent-key.pem.
// "exits N ARGS" runs a program and expects exit code N.
func TestScripts(t *testing.T) {
	bin := filepath.Dir(rig.Binary(t, "healthcert"))
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("HEALTHCERT_CONFIG", filepath.Join(env.WorkDir, "healthcert.hcl"))
			ca := rig.NewCA(t)
			for name, cert := range map[string]rig.Cert{"ca": ca, "agent": ca.Agent(t, "client.global.nomad")} {
				if err := pemfile.WritePair(cert.Pair, filepath.Join(env.WorkDir, name+".pem"), filepath.Join(env.WorkDir, name+"-key.pem")); err != nil {
					return err
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec(args[1], args[2:]...); err == nil || !strings.HasSuffix(err.Error(), "exit status "+args[0]) {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
		},
	})
}
