package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// found returns the matches of a pattern, sorted and each once.
func found(pattern, text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(text, -1))))
}

const flagPattern = `--[a-z][a-z-]*`

// The completions of these two programs are written by hand. test/rules generates the flags in their man pages.
func TestCompletionsAgreeWithHelp(t *testing.T) {
	t.Parallel()
	for program, commands := range map[string][]string{"healthgate": nil, "healthprobe": {"check", "relay", "heartbeat", "jwks"}} {
		help := "--help " + rig.Program(t, program, "--help").Must(t)
		for _, command := range commands {
			help += rig.Program(t, program, command, "--help").Must(t)
		}
		for _, file := range []string{program + ".bash", program + ".fish", "_" + program} {
			text := rig.Read(t, inRepo("deploy/completions/"+file))
			if got, want := found(flagPattern, text), found(flagPattern, help); !slices.Equal(got, want) {
				t.Errorf("%s has %q, and --help has %q", file, got, want)
			}
			rig.Contains(t, text, commands...)
		}
	}
}

func TestHealthcertManualsHaveEveryFlag(t *testing.T) {
	t.Parallel()
	page := strings.ReplaceAll(rig.Program(t, "healthcert", "package", "man").Must(t), `\-`, "-")
	fish := rig.Program(t, "healthcert", "package", "fish").Must(t)
	commands := found(`(?m)^[a-z]+$`, rig.Program(t, "healthcert", "--generate-bash-completion").Must(t))
	rig.Equal(t, slices.Contains(commands, "bootstrap") && !slices.Contains(commands, "package"), true)
	for _, command := range commands {
		rig.Contains(t, page, "healthcert "+command+" [FLAGS]")
		for _, flag := range found(flagPattern, rig.Program(t, "healthcert", command, "--help").Must(t)) {
			rig.Contains(t, page, flag)
			rig.Contains(t, fish, "-l "+flag[2:])
		}
	}
}

// The system tests try zsh, fish and man on the installed files.
func TestBashCompletes(t *testing.T) {
	t.Parallel()
	// This does what bash does at a Tab: it calls the function, or filters the list of words.
	const script = `source "$1.bash"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
if declare -F "_$1" >/dev/null; then "_$1"; else
  spec=$(complete -p "$1"); spec=${spec#complete}; COMPREPLY=($(eval "compgen ${spec% *} -- ${!#}"))
fi
echo -n "${COMPREPLY[*]}"`
	path := "PATH=" + filepath.Dir(rig.Binary(t, "healthcert")) + ":" + os.Getenv("PATH")
	for typed, want := range map[string]string{
		"healthcert boot":                      "bootstrap",
		"healthcert --config f bootstrap --dr": "--dry-run",
		"healthcert status --dr":               "",
		"healthcert status --conf":             "--config",
		"healthcert status --config f --js":    "--json",
		"healthcert bootstrap --node --dr":     "",
		"healthcert bootstrap --node a --dr":   "--dry-run",
		"healthcert config consul-p":           "consul-policy",
		"healthcert --version -- h":            "",
		"healthgate --copy":                    "--copy-from --copy-to",
		"healthprobe he":                       "heartbeat",
		"healthprobe check --live":             "--liveness --liveness-path",
	} {
		got := rig.Command(slices.Concat([]string{"bash", "-c", script, "bash"}, strings.Fields(typed))...).With(path).In(inRepo("deploy/completions")).Must(t)
		if got != want {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
}
