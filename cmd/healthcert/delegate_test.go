package main

import (
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAKeyForEveryNodeMustBeAskedFor(t *testing.T) {
	scopeOf := func(flags ...string) (scope string, err error) {
		command := delegateCommand()
		command.Action = func(c *cli.Context) error {
			request, err := delegateRequest(c)
			scope = request.Scope.String()
			return err
		}
		app := &cli.App{Commands: []*cli.Command{command}}
		err = app.Run(append([]string{"healthcert", "delegate"}, flags...))
		return scope, err
	}
	_, err := scopeOf()
	rig.Fails(t, err, "--node", "--all-nodes")
	for flag, want := range map[string]string{
		"--all-nodes": "*.global.nomad", "--csr=request": "*.global.nomad", "--node=a": "a.global.nomad",
	} {
		scope, err := scopeOf(flag)
		rig.Must(t, err)
		rig.Equal(t, scope, want)
	}
}
