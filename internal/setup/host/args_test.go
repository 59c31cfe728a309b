package host

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Each argument is one whole line.
func FuzzReadArgs(f *testing.F) {
	f.Add("# a comment\r\n--node\r\n  a b\r\n\r\n--dry-run")
	f.Add("--node=a\n")
	path := filepath.Join(f.TempDir(), argsFile)
	f.Fuzz(func(t *testing.T, text string) {
		args, err := readArgs(rig.Write(t, path, text))
		if err != nil {
			rig.Contains(t, err.Error(), path)
		}
		for _, arg := range args {
			if arg == "" || strings.ContainsAny(arg, "\r\n") {
				t.Fatalf("%q gave %q", text, arg)
			}
		}
	})
}
