// Package deploy_test runs what is under deploy/ with the real tools: systemd,
// Packer, OpenTofu and Terraform, and under the tag "system" dpkg, rpm and cloud-init.
package deploy_test

import (
	"path/filepath"

	"github.com/healthcert/healthcert/test/rig"
)

// odd is a file name that a shell, systemd, HCL or YAML would change if it could.
const odd = "a b 'c' \"d\" $HOME ${e} %n %{f} `g`; #h: i"

var programs = []string{"healthcert", "healthgate", "healthprobe"}

func inRepo(path string) string { return filepath.Join(rig.Root(), path) }
