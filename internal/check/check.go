// Package check holds the checks of a node. One list, All, serves the preflight before a set-up, the wait after up
// has started the programs, and verify. A check changes nothing, and gives a remedy for each problem that it finds.
package check

import (
	"context"

	"github.com/healthcert/healthcert/internal/node"
)

// The names of the checks whose failure can explain that of others.
const (
	downCheck         = "down"
	configCheck       = "config"
	expiredCheck      = "expired"
	gateCheck         = "gate"
	agentCheck        = "agent"
	signerCheck       = "signer"
	filesCheck        = "files"
	consulCheck       = "Consul answers"
	tokenCheck        = "token"
	registrationCheck = "registration"
	heartbeatCheck    = "heartbeat"
)

// All returns every check. Each comes after its Causes, the checks that can explain its failure.
func All() []node.Check {
	const static, before, after = node.Static, node.Before, node.After
	inConsul := []string{downCheck, configCheck, filesCheck, consulCheck, tokenCheck, registrationCheck}
	throughGate := []string{downCheck, configCheck, expiredCheck, gateCheck, agentCheck}
	unregistered := []string{agentCheck, tokenCheck}
	unrenewed := []string{downCheck, configCheck, expiredCheck, signerCheck}
	return []node.Check{
		{Name: "Nomad's settings", When: static, Run: nomadSettings},
		{Name: "staging", When: static, Run: mayBeOpen},
		{Name: "RPC", When: before, Run: rpcHasTLS},
		{Name: "issuer", When: static, Run: issuerSettings},
		{Name: "allow", When: static, Run: allowedHosts},
		{Name: "writable", When: static, Run: canWriteChanges},
		{Name: downCheck, When: after, Run: nodeIsUp},
		{Name: "checkers", When: after, Run: hasChecker},
		{Name: configCheck, When: after, Run: configIsCurrent},
		{Name: filesCheck, When: after, Run: filesAreCurrent, Causes: []string{downCheck}},
		{Name: expiredCheck, When: after, Run: identitiesHaveNotExpired},
		{Name: gateCheck, When: after, Run: gateAnswers, Causes: []string{downCheck, configCheck}, MayWait: true},
		{Name: agentCheck, When: before | after, Run: agentAnswers, Causes: []string{configCheck}, MayWait: true},
		{Name: "Nomad", When: before, Run: agentIsNomad, Causes: []string{agentCheck}},
		{Name: "health", When: after, Run: agentIsHealthy, Causes: []string{agentCheck}, MayWait: true},
		{Name: "confinement", When: after, Run: allVital(Confinement), Causes: throughGate},
		{Name: "verify_https_client", When: after, Run: settingStaysOn},
		{Name: "scrape", When: after, Run: ownGateCanBeScraped},
		{Name: "other gates", When: after, Run: otherGates, Causes: []string{expiredCheck}},
		// The remedy for a token runs "up" again, so it must come after the remedies that open files.
		{Name: "access", When: static | after, Run: knownUsersCanRead},
		{Name: tokenCheck, When: static | after, Run: heartbeatToken},
		{Name: consulCheck, When: before | after, Run: allVital(consulAnswers), Causes: []string{tokenCheck}},
		{Name: registrationCheck, When: before | after, Run: nomadIsRegistered, Causes: unregistered},
		{Name: heartbeatCheck, When: after, Run: heartbeatRuns, Causes: inConsul},
		{Name: "checks in Consul", When: after, Run: checksInConsul, Causes: inConsul},
		{Name: "Nomad's own check", When: after, Run: noStaleNomadCheck},
		{Name: "catalog", When: after, Run: catalogAgrees, Causes: inConsul},
		{Name: "unchecked", When: after, Run: withoutHeartbeat},
		{Name: "stand-in", When: after, Run: standInStatus},
		{Name: "relay", When: after, Run: allVital(relayAnswers), Causes: []string{configCheck, filesCheck}},
		{Name: "key publisher", When: after, Run: allVital(publisherAnswers), Causes: []string{filesCheck}},
		{Name: "publisher's address", When: static, Run: publisherAddress},
		{Name: "unknown users", When: static, Run: groupsCanRead},
		{Name: "sandbox", When: static, Run: unitsSeeTheirFiles},
		{Name: "token in the sandbox", When: static, Run: heartbeatSeesItsToken, Causes: []string{tokenCheck}},
		{Name: "chroot", When: after, Run: secretsAreOutsideChroots},
		{Name: "ports", When: before, Run: portsAreFree},
		{Name: "boot", When: after, Run: startsAtBoot},
		{Name: "hooks", When: after, Run: hooksCanRun},
		{Name: "renewer", When: after, Run: renewerRuns, Causes: []string{downCheck}},
		{Name: signerCheck, When: after, Run: signerCanSign, Causes: []string{expiredCheck}},
		{Name: "seal", When: after, Run: delegateIsSealed},
		{Name: "new CRLs", When: before, Run: newSourcesAnswer},
		{Name: "revocations", When: after, Run: storeIsSound},
		{Name: "gate's release", When: after, Run: gateReadsTheStore},
		{Name: "CRLs", When: after, Run: sourcesDeliver},
		{Name: "renewals", When: after, Run: renewalsAreOnTime, Causes: unrenewed},
		{Name: "expiry", When: after, Run: nothingEndsSoon},
	}
}

type checkFunc = func(context.Context, node.Plan) []node.Finding

// allVital marks every finding of a check as vital.
func allVital(run checkFunc) checkFunc {
	return func(ctx context.Context, p node.Plan) []node.Finding {
		findings := run(ctx, p)
		for i := range findings {
			findings[i] = vital(findings[i])
		}
		return findings
	}
}
