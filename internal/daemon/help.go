package daemon

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// A FlagGroup names the flags that --help lists under one heading.
type FlagGroup struct {
	Heading string
	Names   []string
}

// FlagHelp lists the flags of set: first those that are in no group, and then each group that has any.
// A flag with no usage text is hidden. As in package flag, backquotes mark the name of a flag's value.
func FlagHelp(set *flag.FlagSet, groups ...FlagGroup) string {
	common := FlagGroup{Heading: "Flags:"}
	set.VisitAll(func(f *flag.Flag) {
		if !slices.ContainsFunc(groups, func(g FlagGroup) bool { return slices.Contains(g.Names, f.Name) }) {
			common.Names = append(common.Names, f.Name)
		}
	})
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, group := range slices.Concat([]FlagGroup{common}, groups) {
		group.write(columns, set)
	}
	_ = columns.Flush() // a strings.Builder takes every write
	return text.String()
}

func (g FlagGroup) write(w io.Writer, set *flag.FlagSet) {
	var lines []string
	for _, name := range g.Names {
		if f := set.Lookup(name); f != nil && f.Usage != "" {
			lines = append(lines, describeFlag(f))
		}
	}
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s\n%s", g.Heading, strings.Join(lines, ""))
	}
}

func describeFlag(f *flag.Flag) string {
	value, usage := flag.UnquoteUsage(f)
	if isZero := slices.Contains([]string{"", "false", "0s"}, f.DefValue); !isZero {
		usage += " (default: " + f.DefValue + ")"
	}
	return fmt.Sprintf("  %s\t%s\n", strings.TrimSpace("--"+f.Name+" "+value), usage)
}
