package clidoc_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/clidoc"
	"github.com/healthcert/healthcert/test/rig"
)

func TestEveryFlagIsFound(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"healthcert", "healthgate", "healthprobe"} {
		top, err := clidoc.Read(rig.Binary(t, program))
		rig.Must(t, err)
		page := clidoc.Man(top, nil)
		check := func(c clidoc.Command, args ...string) {
			help := rig.Program(t, program, append(args, "--help")...).Must(t)
			for _, m := range regexp.MustCompile(`(?m)^ {1,4}--([a-z-]+)`).FindAllStringSubmatch(help, -1) {
				if !slices.ContainsFunc(c.Flags(), func(f clidoc.Flag) bool { return f.Name == m[1] && f.Usage != "" }) {
					t.Errorf("%s %s: --%s was not understood", program, args, m[1])
				}
				rig.Contains(t, page, `\fB\-\-`+strings.ReplaceAll(m[1], "-", `\-`)+`\fR`)
			}
		}
		check(top)
		for _, sub := range top.Commands {
			if sub.Summary != "" {
				check(sub, sub.Name)
			}
		}
	}
}

// The system tests try zsh, fish and man on the installed files.
func TestBashCompletes(t *testing.T) {
	t.Parallel()
	out := rig.Dir(t)
	rig.Must(t, clidoc.Write(filepath.Dir(rig.Binary(t, "healthcert")), out))
	for typed, want := range map[string]string{
		"healthcert boot":                      "bootstrap",
		"healthcert --config f bootstrap --dr": "--dry-run",
		"healthcert status --dr":               "",
		"healthcert status --conf":             "--config",
		"healthcert bootstrap --node --dr":     "",
		"healthcert config consul-s":           "consul-script",
		"healthgate --copy":                    "--copy-from --copy-to",
		"healthprobe he":                       "heartbeat",
		"healthprobe check --live":             "--liveness",
	} {
		const script = `source "$1.bash"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); "_$1"; echo -n "${COMPREPLY[*]}"`
		got := rig.Command(slices.Concat([]string{"bash", "-c", script, "bash"}, strings.Fields(typed))...).In(filepath.Join(out, "completions")).Must(t)
		if got != want {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Usage: p a|b [flags]\n\n  --header 'A: B'  send\n      more\n")
	f.Add("NAME:\n   p - s\nCOMMANDS:\n   a  b\nOPTIONS:\n   --a F [ --a F ]  .so x\n.so y\n")
	requests := regexp.MustCompile(`^\.(TH|SH|SS|TP|PP|nh|ad|br|nf|fi)\b`)
	f.Fuzz(func(t *testing.T, help string) {
		for line := range strings.Lines(clidoc.Man(clidoc.Parse(help), nil)) {
			if strings.ContainsAny(line[:1], ".'") && !requests.MatchString(line) {
				t.Fatalf("text became the request %q", line)
			}
		}
	})
}
