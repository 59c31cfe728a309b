package node

import (
	"context"
	"time"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// A staged node is one that was set up while Nomad has verify_https_client off, so that
// whatever asks Nomad without a certificate can move to healthcert before the setting goes on.

// handshakeTimeout is as long as a healthy agent may take to answer.
const handshakeTimeout = 5 * time.Second

// loadedSetting asks the running agent whether it requires client certificates. Its files may say otherwise, since
// Nomad applies a change of that setting only when it starts, or when it reloads a TLS file that has changed.
func loadedSetting(ctx context.Context, s Spec, a AgentFacts) nomad.Switch {
	if !s.HasAgent || (s.Goal != Up && s.Goal != Inspect) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return probe.Handshake(ctx, a.Agent.Local.HTTP.String()).VerifyHTTPSClient
}

// isStaged reports whether the node is staged after a set-up.
func isStaged(s Spec, a AgentFacts) bool {
	isOnInFiles := a.Agent.TLS.VerifyHTTPSClient
	if s.Goal != Up {
		// A launch template may keep --stage for long after its nodes have the setting on, and no "up" follows there.
		return s.Stored.Staged || (s.Stage && !isOnInFiles)
	}
	staysOn := isOnInFiles && a.RunsWithVerify == nomad.On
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
	isOnInFiles, loaded := p.Facts.Agent.TLS.VerifyHTTPSClient, p.Facts.RunsWithVerify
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
