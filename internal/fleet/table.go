package fleet

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/healthcert/healthcert/internal/pki/validity"
)

// These keep one node from widening the whole table. The page for one node has room for all that a heartbeat writes.
const (
	longestName  = 64
	longestCell  = 24
	longestWhy   = 110
	longestWhole = 1000
)

// PrintTable writes one row for each node, worst first, and a count. It writes nothing if there are no nodes.
func (r Report) PrintTable(out io.Writer) error {
	if len(r.Nodes) == 0 {
		return nil
	}
	return printColumns(out, func(table io.Writer) {
		fmt.Fprintln(table, "NODE\tSTATE\tVERSION\tAGENT CERT\tCRL\tWHY")
		worseFirst := func(a, b Node) int { return byState(a.State, b.State) }
		for _, n := range slices.SortedStableFunc(slices.Values(r.Nodes), worseFirst) {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", n.Name.cell(longestName), n.State,
				n.Version.cell(longestCell), n.AgentExpires.left(r.date), n.CRLNumber.cell(longestCell), n.shortWhy())
		}
		fmt.Fprintf(table, "\n%s\n", r.count())
	})
}

// shortWhy returns the first finding, and how many more there are.
func (n Node) shortWhy() string {
	if len(n.findings) == 0 {
		return "-"
	}
	why := Text(n.findings[0].why).phrase(longestWhy)
	if more := len(n.findings) - 1; more > 0 {
		why += fmt.Sprintf(" (and %d more)", more)
	}
	return why
}

// count returns how many nodes are in each state.
func (r Report) count() string {
	counts := map[State]int{}
	for _, n := range r.Nodes {
		counts[n.State]++
	}
	var others []string
	for _, state := range worstFirst() {
		if state != OK && counts[state] > 0 {
			others = append(others, fmt.Sprint(counts[state], " ", state))
		}
	}
	text := fmt.Sprintf("%d of %d nodes are ok", counts[OK], len(r.Nodes))
	if len(others) > 0 {
		text += ", with " + strings.Join(others, ", ")
	}
	return text + "."
}

// PrintNodes writes all that is known of each node, with what to do about each finding.
func (r Report) PrintNodes(out io.Writer) error {
	return printColumns(out, func(table io.Writer) {
		for _, n := range r.Nodes {
			fmt.Fprintf(table, "%s: %s\n", n.Name.cell(longestWhole), n.State)
			for _, f := range n.findings {
				fmt.Fprintf(table, "\n  %s\n  fix: %s\n", Text(f.why).phrase(longestWhole), f.cause.fix())
			}
			for _, h := range n.heartbeats {
				h.print(table, r.date)
			}
		}
	})
}

// print writes a heartbeat's report.
func (h heartbeatService) print(table io.Writer, now time.Time) {
	fmt.Fprintln(table)
	line := func(name, value string) { fmt.Fprintf(table, "%s\t%s\n", name, value) }
	reported := "-"
	if !h.Date.IsZero() {
		reported = h.Date.UTC().Format(time.RFC3339)
	}
	line("heartbeat", Text(h.name()).cell(longestWhole))
	line("version", Text(h.Version).cell(longestWhole))
	line("last report", reported)
	line("verify_https_client", Text(h.VerifyHTTPSClient).cell(longestWhole))
	line("agent's certificate", End{h.Agent}.whole(now))
	line("first CA to end", firstEnd(h.allCAs()...).whole(now))
	line("delegate or node CA", End{h.Delegate}.whole(now))
	if h.DelegateSerial != "" { // no other node can revoke a node CA
		line("its serial", Text(h.DelegateSerial).cell(longestWhole))
	}
	line("identity", h.identityEnd().whole(now))
	line("CRL number", Text(h.CRLNumber).cell(longestWhole))
}

// left returns the time that is left, for a cell of the table.
func (e End) left(now time.Time) string {
	switch {
	case e.IsZero():
		return "-"
	case e.HasEnded(now):
		return "expired"
	}
	return validity.Rounded(e.Until.Sub(now))
}

func (e End) whole(now time.Time) string {
	if e.IsZero() {
		return "-"
	}
	return e.Ending(now) + ", at " + e.Until.UTC().Format(time.RFC3339)
}

func printColumns(out io.Writer, write func(table io.Writer)) error {
	buffered := bufio.NewWriter(out) // tabwriter writes each cell by itself
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	write(table)
	return cmp.Or(table.Flush(), buffered.Flush())
}
