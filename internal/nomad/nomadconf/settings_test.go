package nomadconf

import (
	"strings"
	"testing"
)

// FuzzParse does not evaluate addresses, because that could look up a host name.
func FuzzParse(f *testing.F) {
	f.Add([]byte("tls { http = true }\nconsul { tags = [\"a\"] }\nx = <<EOF\ny\nEOF\n"))
	f.Add([]byte(`{"consul": [{"name": "a"}], "ports": {"http": 1}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := parse("nomad.hcl", text)
		if err != nil && !strings.Contains(err.Error(), "nomad.hcl") {
			t.Fatalf("%q does not name the file", err)
		}
		merged := settings{}
		merged.merge(s)
		if len(merged) > len(s) {
			t.Fatalf("merging made up settings: %v", merged)
		}
	})
}
