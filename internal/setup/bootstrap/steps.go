package bootstrap

import (
	"strings"

	"github.com/healthcert/healthcert/internal/config"
)

// sandboxSteps name what the packaged renewer would be denied, which would
// otherwise show only days from now, at the first renewal.
func (p *plan) sandboxSteps() (steps []string) {
	if p.ConfigPath != config.DefaultPath {
		return nil
	}
	const how = `, in "systemctl edit healthcert"`
	if !strings.HasPrefix(p.StateDir+"/", config.DefaultStateDir+"/") {
		steps = append(steps, "Let the renewer write in "+p.StateDir+": add it to ReadWritePaths="+how)
	}
	if p.config.Issuer.Local == nil {
		steps = append(steps, "If the CA or the DNS resolver has a public address, add it to IPAddressAllow="+how)
	}
	return steps
}
