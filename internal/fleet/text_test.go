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
		cell, phrase := Text(claim).cell(longestCell), Text(claim).phrase(longestCell)
		encoded, err := json.Marshal(Text(claim))
		rig.Must(t, err)
		if strings.ContainsFunc(cell+phrase+string(encoded), func(r rune) bool { return r < ' ' || r > '~' }) ||
			min(len(cell), len(phrase)) == 0 || max(len(cell), len(phrase)) > longestCell || strings.Contains(phrase, "  ") {
			t.Errorf("%q is shown as %q and %q, and in JSON as %q", claim, cell, phrase, encoded)
		}
		var decoded string
		rig.Must(t, json.Unmarshal(encoded, &decoded))
		rig.Equal(t, decoded, string([]rune(claim)))
	})
}
