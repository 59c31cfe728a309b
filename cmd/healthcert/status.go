package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/renew"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show each identity's state and expiry",
		Description: "Exits 1 unless all are valid. Warns if the agent's certificate file ends soon, or Nomad's\n" +
			"config has changed since set-up. It writes nothing and asks no server; \"verify\" checks the live node.",
		Flags:  []cli.Flag{jsonFlag()},
		Action: runStatus,
	}
}

// A statusReport is what "status --json" prints.
type statusReport struct {
	OK         bool           `json:"ok"`
	Identities []renew.Status `json:"identities"`
}

func runStatus(c *cli.Context) error {
	identities, err := loadIdentities(c)
	if err != nil {
		return err
	}
	statuses := identities.Status()
	// Warnings about the whole node go with the first identity.
	statuses[0].Warnings = slices.Concat(statuses[0].Warnings,
		check.AgentFileWarnings(identities.Config()), drift(c), identities.CRLs().Warnings())
	problem := checkAllValid(statuses)
	if c.Bool("json") {
		truncateTimes(statuses)
		err = printJSON(statusReport{OK: problem == nil, Identities: statuses})
	} else {
		err = printStatuses(statuses)
	}
	return cmp.Or(err, problem)
}

// checkAllValid returns an error for the first identity that is not valid.
func checkAllValid(statuses []renew.Status) error {
	for _, s := range statuses {
		if s.State == renew.Valid {
			continue
		}
		advice := `"healthcert renew --once" replaces it, or says why it cannot`
		if s.State == renew.Unreadable {
			advice = "run this as root, or in the identity's group"
		}
		return fmt.Errorf("identity %q is %s; %s", s.Name, s.State, advice)
	}
	return nil
}

// truncateTimes drops fractions of a second, which some readers of JSON refuse, such as jq's fromdate.
func truncateTimes(statuses []renew.Status) {
	for i := range statuses {
		s := &statuses[i]
		s.Issued = s.Issued.Truncate(time.Second)
		s.NextRenewal = s.NextRenewal.Truncate(time.Second)
		s.LastErrorAt = s.LastErrorAt.Truncate(time.Second)
	}
}

// drift warns of each of set-up's files that no longer fits Nomad's settings, as far as this user may read them.
func drift(c *cli.Context) []string {
	plan, err := inspect(c)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil
	case err != nil:
		return []string{"cannot compare this node's set-up with Nomad's config: " + node.ProblemsOf(err)[0].What}
	default:
		return check.Drift(c.Context, plan)
	}
}

func printStatuses(statuses []renew.Status) error {
	var notes strings.Builder
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "NAME\tSTATE\tURI\tSERIAL\tEXPIRES\tNEXT RENEWAL")
	for _, s := range statuses {
		next := "now"
		if s.NextRenewal.After(time.Now()) {
			next = timestamp(s.NextRenewal)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n",
			s.Name, s.State, s.URI, cmp.Or(s.Serial, "-"), timestamp(s.Expires), next)
		writeNotes(&notes, s)
	}
	if notes.Len() > 0 {
		fmt.Fprint(w, "\n", notes.String())
	}
	return w.Flush()
}

// writeNotes writes the lines about an identity that follow the table.
func writeNotes(notes io.Writer, s renew.Status) {
	for _, serial := range s.LiveSerials {
		if serial != s.Serial {
			fmt.Fprintf(notes, "%s: the earlier certificate %s is still valid\n", s.Name, serial)
		}
	}
	if s.Problem != "" {
		fmt.Fprintf(notes, "%s: %s\n", s.Name, s.Problem)
	}
	if s.LastError != "" {
		fmt.Fprintf(notes, "%s: last error, at %s: %s\n", s.Name, timestamp(s.LastErrorAt), s.LastError)
	} else if s.HookPending {
		fmt.Fprintf(notes, "%s: on_renew has yet to run\n", s.Name)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintf(notes, "%s: warning: %s\n", s.Name, warning)
	}
}
