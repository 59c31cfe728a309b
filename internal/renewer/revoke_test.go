package renewer_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyDamageToTheRevokedIdentityCounts(t *testing.T) {
	const generation = "gen-0123456789abcdef"
	damaged := t.TempDir()
	rig.Write(t, filepath.Join(damaged, generation, "meta.json"), "{")
	rig.Must(t, os.Symlink(generation, filepath.Join(damaged, "current")))
	c := &config.Config{Identities: []config.Identity{{Label: "damaged", Dir: damaged}, {Label: "new", Dir: t.TempDir()}}}
	log := slog.New(slog.DiscardHandler)

	rig.Must(t, renewer.CheckNoneMissed(c, "new", nil, log))
	err := renewer.CheckNoneMissed(c, "damaged", nil, log)
	rig.Equal(t, err != nil, true)
	rig.Contains(t, err.Error(), "meta.json is damaged")
}
