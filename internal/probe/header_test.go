package probe

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAHeaderFileIsLimitedInSize(t *testing.T) {
	path := rig.Write(t, filepath.Join(t.TempDir(), "headers"), "A: "+strings.Repeat("b", int(readfile.MaxSecret)-3))
	rig.Must(t, readHeaders(http.Header{}, path))
	rig.Fails(t, readHeaders(http.Header{}, rig.Write(t, path, rig.Read(t, path)+"b")), "over the limit of 64 KiB")
}

// Whatever is read can be sent, and net/http drops none of it.
func FuzzHeaderFile(f *testing.F) {
	f.Add("# a comment\r\nAuthorization: Bearer x\r\n\r\nhost:a\nHost: b")
	f.Add("A: 1\nA: 2\n")
	path := filepath.Join(f.TempDir(), "headers")
	f.Fuzz(func(t *testing.T, text string) {
		header := http.Header{}
		if err := readHeaders(header, rig.Write(t, path, text)); err != nil {
			rig.Contains(t, err.Error(), path)
			return
		}
		var sent strings.Builder
		rig.Must(t, header.Write(&sent))
		lines := 0
		for _, values := range header {
			lines += len(values)
		}
		rig.Equal(t, strings.Count(sent.String(), "\n"), lines)
		if hosts := slices.Compact(header["Host"]); len(hosts) > 1 {
			t.Fatalf("only the first of %q would be sent", hosts)
		}
	})
}

func TestAPastedSpaceInAHeaderFileIsNamed(t *testing.T) {
	path := rig.Write(t, filepath.Join(t.TempDir(), "headers"), "Authorization: Bearer caf\u00e9\u00a0")
	rig.Must(t, readHeaders(http.Header{}, path))
	rig.Fails(t, readHeaders(http.Header{}, rig.Write(t, path, "\nAuthorization: Bearer\u00a0x")), "headers:2: ", "no-break")
}
