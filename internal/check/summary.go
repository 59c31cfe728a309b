package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/node"
)

// Summary returns the findings that an operator must read: the problems, causes first, and then the notes.
// It leaves out the problems that an earlier one explains.
func Summary(findings []node.Finding) string {
	shown := slices.Concat(filter(findings, isCause), filter(findings, isRemark))
	var text strings.Builder
	for i, f := range shown {
		fmt.Fprintf(&text, "%s  %s: %s\n", label(f.Result), subject(f), f.What)
		if i+1 < len(shown) && f.Fix != "" && shown[i+1].Fix == f.Fix {
			continue // neighbours share one line for their fix
		}
		if f.Fix != "" {
			fmt.Fprintf(&text, "  fix: %s\n", f.Fix)
		}
		text.WriteString("\n")
	}
	return text.String()
}

// Verdict returns the sentence that closes verify's output.
func Verdict(findings []node.Finding) string {
	problems := len(filter(findings, func(f node.Finding) bool { return f.Result.IsProblem() }))
	causes := len(filter(findings, isCause))
	switch problems {
	case 0:
		passed := len(filter(findings, func(f node.Finding) bool { return f.Result == node.Pass }))
		return fmt.Sprintf("This node is well: %s passed.", count(passed, "check"))
	case causes:
		return "this node has " + count(causes, "problem")
	}
	return fmt.Sprintf("this node has %s, and fails %s as a result (--all lists every check)",
		count(causes, "problem"), count(problems-causes, "more check"))
}

func isCause(f node.Finding) bool { return f.Result.IsProblem() && !f.IsEffect }

func isRemark(f node.Finding) bool { return f.Result == node.Note || f.Result == node.Warning }

func filter(findings []node.Finding, keep func(node.Finding) bool) []node.Finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f node.Finding) bool { return !keep(f) })
}

// label returns a result as it is printed, which for a problem is in capitals.
func label(result node.Result) string {
	if result.IsProblem() {
		return strings.ToUpper(string(result))
	}
	return string(result)
}

// subject says what was asked, and with which certificate.
func subject(f node.Finding) string {
	if f.Caller == "" {
		return f.Target + ", " + f.Request
	}
	return f.Target + ", " + f.Request + " with " + f.Caller
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
