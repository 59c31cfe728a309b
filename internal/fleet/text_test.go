package fleet

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func FuzzTextIsPrintableAndJSONKeepsIt(f *testing.F) {
	for _, seed := range []string{"", "1.2.0", "a\tb\nnode-2  ok", "\x1b[2J\x7f\u009b", "\u202eko", "é😀", "\xff", `"\`, strings.Repeat("x", 512)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, claim string) {
		cell := Text(claim).String()
		encoded, err := json.Marshal(Text(claim))
		rig.Must(t, err)
		if strings.ContainsFunc(cell+string(encoded), func(r rune) bool { return r < ' ' || r > '~' }) || cell == "" || len(cell) > longestCell+len("...") {
			t.Errorf("%q is shown as %q, and in JSON as %q", claim, cell, encoded)
		}
		var decoded string
		rig.Must(t, json.Unmarshal(encoded, &decoded))
		rig.Equal(t, decoded, string([]rune(claim)))
	})
}
