// Package operating_test follows docs/operating.md on real clusters, with the default paths and addresses.
package operating_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m, "TestTheProgramsBuild") }

func TestTheProgramsBuild(t *testing.T) {
	rig.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
}

// A job is one part of the page. Each starts from what the one before it has left.
type job struct {
	name string
	test func(*testing.T, *cluster)
}

func doJobs(t *testing.T, jobs ...job) {
	t.Parallel()
	c := startCluster(t)
	rig.Throughout(t, "the server is in DNS", c.inDNS(c.server))
	for _, job := range jobs {
		if !t.Run(job.name, func(t *testing.T) { job.test(t, c) }) {
			return
		}
	}
}

func TestTheLifeOfANode(t *testing.T) {
	doJobs(t,
		job{"what expires when", checkLives},
		job{"renew the agent's certificate", renewAgentCertificate},
		job{"replace the delegate", replaceDelegate},
		job{"replace the token", replaceToken},
		job{"rename", rename},
		job{"retire", retire},
	)
}

func TestClonesAndPools(t *testing.T) {
	doJobs(t,
		job{"repair a clone", repairClone},
		job{"a pool of load balancers", growAndShrinkPool},
		job{"retire a machine that is gone", retireLostMachine},
		job{"prepare an image", prepareImage},
	)
}
