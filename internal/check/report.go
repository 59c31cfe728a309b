package check

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/healthcert/healthcert/internal/node"
)

// A Report is what verify has found. Its JSON is what "healthcert verify --json" prints.
type Report struct {
	OK     bool        `json:"ok"`
	Checks []ReportRow `json:"checks"`
}

// A ReportRow is one Finding.
type ReportRow struct {
	Caller  string      `json:"caller"`
	Target  string      `json:"target"`
	Request string      `json:"request"`
	Result  node.Result `json:"result"`
	// Detail is what was found, followed by Fix.
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// NewReport returns the report of some findings.
// A note or a warning counts as skipped, so that scripts meet no new result.
func NewReport(findings []node.Finding) Report {
	r := Report{OK: true}
	for _, f := range findings {
		row := ReportRow{
			Caller: cmp.Or(f.Caller, "verify"), Target: f.Target, Request: f.Request,
			Result: f.Result, Detail: f.String(), Fix: f.Fix,
		}
		if isRemark(f) {
			row.Result, row.Detail = node.Skipped, string(f.Result)+": "+row.Detail
		}
		if f.Result.IsProblem() {
			r.OK = false
		}
		r.Checks = append(r.Checks, row)
	}
	return r
}

// ReportOfError returns the report on a node that could not be checked at all, as when its config is broken.
func ReportOfError(err error) Report {
	var findings []node.Finding
	for _, problem := range node.ProblemsOf(err) {
		findings = append(findings, ask(toDisk, "read the settings").unknown(problem.Fix, "%s", problem.What))
	}
	return NewReport(findings)
}

// Print writes the report as a table.
func (r Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RESULT\tCALLER\tTO\tREQUEST\tANSWER")
	for _, row := range r.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", label(row.Result), row.Caller, row.Target, row.Request, row.Detail)
	}
	return w.Flush()
}
