package mutants_test

import "testing"

func TestEveryRuleOfStagingIsHeldByATest(t *testing.T) {
	assertCaught(t,
		group{"internal/check/confinement.go", "./internal/check", "StagingExcuses", []mutant{
			{"p.IsStaged() && ", "true && "},
			{" && p.Facts.RunsWithVerify() != nomad.On", " && (true || p.Facts.RunsWithVerify() != nomad.On)"},
			{"err == nil && port.mayAnswer", "err == nil && (true || port.mayAnswer)"},
		}},
		group{"internal/node/stage.go", "./internal/node", "LeavesANodeStaged", []mutant{
			{"s.Stage && !isOnInFiles", "s.Stage"},
			{"s.Stored.Staged) && !staysOn", "s.Stored.Staged) || !staysOn"},
			{piece: "isOnInFiles && a.RunsWithVerify() == nomad.On"},
		}},
	)
}
