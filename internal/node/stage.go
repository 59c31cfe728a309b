package node

import "github.com/healthcert/healthcert/internal/nomad"

// A staged node is one that was set up while Nomad has verify_https_client off, so that
// whatever asks Nomad without a certificate can move to healthcert before the setting goes on.

// isStaged reports whether the node is staged after a set-up.
func isStaged(s Spec, a AgentFacts) bool {
	isOnInFiles := a.Agent.TLS.VerifyHTTPSClient
	if s.Goal != Up {
		// A launch template may keep --stage for long after its nodes have the setting on, and no "up" follows there.
		return s.Stored.Staged || (s.Stage && !isOnInFiles)
	}
	staysOn := isOnInFiles && a.RunsWithVerify() == nomad.On
	return (s.Stage || s.Stored.Staged) && !staysOn
}

// IsStaged reports whether the node is staged once the command is done.
func (p Plan) IsStaged() bool {
	if p.Spec.Goal == Inspect {
		return p.Spec.Stored.Staged
	}
	return p.Want.Record.Staged
}

// StepToEndStaging says what is left to do on a staged node.
func (p Plan) StepToEndStaging() string {
	isOnInFiles, loaded := p.Facts.Agent.TLS.VerifyHTTPSClient, p.Facts.RunsWithVerify()
	up := p.Spec.Command("healthcert", "up")
	if !p.Spec.IsUnitConfig || !p.Systemd.Running {
		up += " --no-start"
	}
	switch {
	case !isOnInFiles:
		return "once nothing asks Nomad without a client certificate, " +
			"turn verify_https_client on in its tls block, restart Nomad, and run " + up
	case loaded == nomad.Off:
		return "restart Nomad, which has not loaded the verify_https_client of its files, and run " + up
	}
	return "run " + up + ", since verify_https_client is on"
}

// stepsForStaging returns the step that a set-up leaves on a staged node.
func (p Plan) stepsForStaging() []string {
	if !p.IsStaged() {
		return nil
	}
	return []string{"This node is staged. To finish, " + p.StepToEndStaging()}
}
