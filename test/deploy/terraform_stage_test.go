package deploy_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestTerraformStagesANewNodeOnlyIfAsked(t *testing.T) {
	t.Parallel()
	for _, stage := range []bool{false, true} {
		_, rendered := userData(t, rig.Fields{
			"name":    "node-1",
			"vault":   rig.Fields{"address": "https://vault.invalid", "mount": "healthcert"},
			"approle": rig.Fields{"mount": "approle", "role_id": "id"},
			"stage":   stage,
		})
		args := ""
		for _, file := range decode(t, rendered).Files {
			if filepath.Base(file.Path) == "bootstrap.args" {
				args = file.Content
			}
		}
		rig.Contains(t, args, "--node=node-1\n")
		rig.Equal(t, strings.Contains(args, "\n--stage\n"), stage)
	}
}
