package nomadconf_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/test/rig"
)

func TestChrootsAddUpAsInNomad(t *testing.T) {
	t.Parallel()
	nomad := rig.NewNomad(t, rig.NomadOptions{AlsoClient: true})
	for name, text := range map[string]string{
		"a.hcl":  fmt.Sprintf(`client { chroot_env { "/Opt/a.b" = "/a" "/%s" = "/b" } }`, strings.Repeat("long", 30)),
		"b.hcl":  `client { chroot_env = { "/opt/a.b" = "/c" } }`,
		"c.json": `{"client": {"chroot_env": {"/srv": "/d"}}}`,
		"d.json": `{"client": [{"chroot_env": [{"/var": "/e"}]}]}`,
	} {
		rig.Write(t, filepath.Join(nomad.ConfigDir, name), text)
	}
	nomad.Start(t)
	body, err := nomad.API().Get("/v1/agent/self")
	rig.Must(t, err)
	var self struct {
		Config struct {
			Client struct{ ChrootEnv map[string]string }
		}
	}
	rig.Must(t, json.Unmarshal([]byte(body), &self))
	agent, err := nomadconf.Launch{Config: []string{nomad.ConfigDir}}.Load()
	rig.Must(t, err)
	rig.Equal(t, len(agent.Chroot), 5)
	rig.Equal(t, fmt.Sprint(agent.Chroot), fmt.Sprint(slices.Sorted(maps.Keys(self.Config.Client.ChrootEnv))))
}
