package renewer_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAStateFileOfAnyReleaseOpensAndShowsNoServiceWithoutTheLock(t *testing.T) {
	for text, want := range map[string]renewer.State{
		`{"config":"0a","error":"oops"}`:                       {Found: true, Config: "0a", Error: "oops"},
		`{"once":true}`:                                        {Found: true, Once: true},
		`{"config":"0a","last_active":"2030-01-31T12:00:00Z"}`: {Found: true, Config: "0a"},
		`{"conf`: {},
		``:       {},
	} {
		got, err := renewer.ReadState(filepath.Dir(rig.Write(t, filepath.Join(t.TempDir(), renewer.StateFile), text)))
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint(got), fmt.Sprint(want))
	}
}
