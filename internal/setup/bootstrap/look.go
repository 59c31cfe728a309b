package bootstrap

import (
	"slices"

	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
)

// LookPlan describes the plan to the package look.
func (p *Plan) LookPlan() look.Plan {
	plan := look.Plan{
		Node: p.Target, Checker: p.Checker, Beside: p.Beside, NomadConfig: p.NomadConfig, ConsulConfigDir: p.ConsulConfigDir,
		DryRun: p.DryRun, Command: p.CommandLine,
	}
	for _, f := range slices.Concat([]plannedFile{p.configFile}, p.checkerFiles) {
		if !f.isUpToDate() {
			plan.Files = append(plan.Files, look.File{Path: f.path, Mode: f.Mode, Group: f.Group})
		}
	}
	if p.Existing != nil {
		now := checker.Node{Config: p.Existing, Agent: p.Agent, RelayListen: p.Previous.RelayListen, Publisher: p.Previous.Publisher}
		plan.Ours = look.Addresses(now, p.Previous.Checker)
	}
	return plan
}

// Warn logs a look's warnings, and returns its problems as one error.
func (p *Plan) Warn(report look.Report) error {
	for _, warning := range report.Warnings {
		p.log.Warn(warning)
	}
	return report.Err()
}
