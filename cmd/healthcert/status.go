package main

import (
	"cmp"
	"errors"
	"fmt"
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
		Name:        "status",
		Usage:       "show each identity",
		Description: "Exits 1 unless all are valid. Warns if Nomad's config has changed since set-up. It writes nothing and asks no server.",
		Flags:       []cli.Flag{jsonFlag()},
		Action:      runStatus,
	}
}

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON", DisableDefaultText: true}
}

func runStatus(c *cli.Context) error {
	n, err := loadIdentities(c)
	if err != nil {
		return err
	}
	statuses := n.Status()
	statuses[0].Warnings = slices.Concat(statuses[0].Warnings, drift(c), n.CRLs().Warnings())
	bad := slices.IndexFunc(statuses, func(s renew.Status) bool { return s.State != renew.Valid })
	if c.Bool("json") {
		for i := range statuses { // some readers, such as jq's fromdate, refuse fractions of a second
			for _, t := range []*time.Time{&statuses[i].Issued, &statuses[i].NextRenewal, &statuses[i].LastErrorAt} {
				*t = t.Truncate(time.Second)
			}
		}
		err = printJSON(struct {
			OK         bool           `json:"ok"`
			Identities []renew.Status `json:"identities"`
		}{bad < 0, statuses})
	} else {
		err = printStatuses(statuses)
	}
	if err == nil && bad >= 0 {
		advice := `"healthcert renew --once" replaces it, or says why it cannot`
		if statuses[bad].State == renew.Unreadable {
			advice = "run this as root, or in the identity's group"
		}
		err = fmt.Errorf("identity %q is %s; %s", statuses[bad].Name, statuses[bad].State, advice)
	}
	return err
}

// drift warns of each of set-up's files that no longer fits Nomad's settings, as far as this user may read them.
func drift(c *cli.Context) []string {
	switch plan, err := inspect(c); {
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
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", s.Name, s.State, s.URI, cmp.Or(s.Serial, "-"), timestamp(s.Expires), next)
		for _, serial := range s.LiveSerials {
			if serial != s.Serial {
				fmt.Fprintf(&notes, "%s: the earlier certificate %s is still valid\n", s.Name, serial)
			}
		}
		if s.Problem != "" {
			fmt.Fprintf(&notes, "%s: %s\n", s.Name, s.Problem)
		}
		if s.LastError != "" {
			fmt.Fprintf(&notes, "%s: last error, at %s: %s\n", s.Name, timestamp(s.LastErrorAt), s.LastError)
		} else if s.HookPending {
			fmt.Fprintf(&notes, "%s: on_renew has yet to run\n", s.Name)
		}
		for _, warning := range s.Warnings {
			fmt.Fprintf(&notes, "%s: warning: %s\n", s.Name, warning)
		}
	}
	if notes.Len() > 0 {
		fmt.Fprint(w, "\n", notes.String())
	}
	return w.Flush()
}
