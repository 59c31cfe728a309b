package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/trust"
)

func trustCommand() *cli.Command {
	return &cli.Command{
		Name:  "trust",
		Usage: "merge the image's roots and private CAs into a trust directory",
		Description: "Writes ca-certificates.crt, ca-bundle.crt, OpenSSL's hashed names and java/cacerts.\n" +
			"Needs no config file and no root.",
		Flags: []cli.Flag{
			&cli.PathFlag{Name: "out", Usage: "the `DIR` to write (required)"},
			switchFlag("system", "include this image's or host's roots"),
			pathsFlag("from", "include the certificates in `PATH`, a file or directory"),
			pathsFlag("optional", "like --from, but `PATH` may be missing or empty"),
			pathsFlag("password-file", "a `FILE` with a PKCS #12 store's password"),
			switchFlag("watch", "follow changes until SIGTERM"),
		},
		Action: runTrust,
	}
}

func runTrust(c *cli.Context) error {
	warnConfigIgnored(c)
	if err := requireFlags(c, "out"); err != nil {
		return err
	}
	job := trust.Job{
		Out:           c.Path("out"),
		From:          c.StringSlice("from"),
		Optional:      c.StringSlice("optional"),
		PasswordFiles: c.StringSlice("password-file"),
	}
	if c.Bool("system") {
		job.System = "/"
	}
	switch {
	case job.System == "" && len(job.From)+len(job.Optional) == 0:
		return usagef(c, "--system, --from or --optional is required")
	case slices.Contains(job.From, ""):
		return usagef(c, "--from needs a path")
	case slices.Contains(job.PasswordFiles, ""):
		return usagef(c, "--password-file needs a file")
	case c.Bool("watch"):
		return job.Watch(c.Context, trust.Pace{Interval: time.Second, Grace: 10 * time.Second}, logger())
	}
	return buildTrustOnce(c, job)
}

func buildTrustOnce(c *cli.Context, job trust.Job) error {
	result, err := job.Build(c.Context)
	for _, warning := range result.Warnings {
		warnings().Warn(warning)
	}
	if err != nil {
		return err
	}
	state, noun := "unchanged", "certificates"
	if result.Changed {
		state = "written"
	}
	if result.Roots == 1 {
		noun = "certificate"
	}
	fmt.Printf("%s: %d %s, %s\n", job.Out, result.Roots, noun, state)
	return nil
}
