package nomadconf

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheEnvironmentFileIsLimitedInSize(t *testing.T) {
	dir := t.TempDir()
	path := rig.Write(t, filepath.Join(dir, environmentFile), strings.Repeat("#", int(readfile.MaxConfig)))
	rig.Must(t, settings{}.addEnvironment([]string{dir}))
	rig.Write(t, path, rig.Read(t, path)+"#")
	rig.Fails(t, settings{}.addEnvironment([]string{dir}), "over the limit of 1 MiB")
}

// Any text parses, and any value comes back from between double quotes.
func FuzzEnvironment(f *testing.F) {
	f.Add("A=1\n B = 'x y'\"z\\\"\" rest\\\nmore\n# C=3\n")
	f.Fuzz(func(t *testing.T, text string) {
		for name, value := range ParseEnvironment(text) {
			if name == "" || len(value) > len(text) {
				t.Fatalf("%q gave %q = %q", text, name, value)
			}
		}
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
		rig.Equal(t, ParseEnvironment(`A="` + escaped + `"`)["A"], text)
	})
}
