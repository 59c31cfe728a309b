package node

import (
	"testing"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhichSetUpLeavesANodeStaged(t *testing.T) {
	for name, c := range map[string]struct {
		goal                       Goal
		flag, wasStaged, onInFiles bool
		loaded                     nomad.Switch
		want                       bool
	}{
		"up --stage":                       {goal: Up, flag: true, loaded: nomad.Off, want: true},
		"up --stage before going back":     {goal: Up, flag: true, loaded: nomad.On, want: true},
		"up --stage with the setting on":   {goal: Up, flag: true, wasStaged: true, onInFiles: true, loaded: nomad.On},
		"plain up":                         {goal: Up, loaded: nomad.Off},
		"up on a staged node":              {goal: Up, wasStaged: true, loaded: nomad.Off, want: true},
		"up before Nomad has loaded it":    {goal: Up, wasStaged: true, onInFiles: true, loaded: nomad.Off, want: true},
		"up with no answer from Nomad":     {goal: Up, wasStaged: true, onInFiles: true, want: true},
		"up while a restart would open it": {goal: Up, wasStaged: true, loaded: nomad.On, want: true},
		"up with the setting on":           {goal: Up, wasStaged: true, onInFiles: true, loaded: nomad.On},
		"plain bootstrap":                  {goal: Provision},
		"bootstrap on a staged node":       {goal: Provision, wasStaged: true, onInFiles: true, want: true},
		"first boot with the flag":         {goal: FirstBoot, flag: true, want: true},
		"the same, with the setting on":    {goal: FirstBoot, flag: true, onInFiles: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := Spec{Request: Request{Goal: c.goal, Stage: c.flag}}
			s.Stored.Staged = c.wasStaged
			a := AgentFacts{}
			a.Greeting.VerifyHTTPSClient = c.loaded
			a.Agent.TLS.VerifyHTTPSClient = c.onInFiles
			rig.Equal(t, isStaged(s, a), c.want)
		})
	}
}
