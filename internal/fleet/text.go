package fleet

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
)

// Text is what a node says of itself. A node can put anything there, so both
// of its forms are printable ASCII, which cannot steer a terminal or forge a row.
type Text string

// longestCell keeps one node from widening the whole table.
const longestCell = 64

// String returns the text as one cell of the table.
func (t Text) String() string {
	cell := string(t)
	if cell == "" {
		return "-"
	}
	needsQuotes := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }
	if strings.ContainsFunc(cell, needsQuotes) {
		cell = strconv.QuoteToASCII(cell)
	}
	if len(cell) > longestCell {
		return cell[:longestCell] + "..."
	}
	return cell
}

// MarshalJSON keeps the whole text. By itself, encoding/json would leave some control characters as they are.
func (t Text) MarshalJSON() ([]byte, error) {
	plain, err := json.Marshal(string(t))
	var escaped []byte
	for _, unit := range utf16.Encode([]rune(string(plain))) {
		if unit <= '~' {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped, err
}

// Print writes the table. It writes nothing if there are no nodes.
func (r Report) Print(out io.Writer) error {
	if len(r.Nodes) == 0 {
		return nil
	}
	buffered := bufio.NewWriter(out) // tabwriter writes each cell by itself
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tSTATE\tVERSION\tEXPIRES\tDELEGATE\tCRL\tWHY")
	for _, n := range r.Nodes {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			n.Name, n.State, n.Version, n.Expires, n.DelegateSerial, n.CRLNumber, cmp.Or(n.Reason, "-"))
	}
	return cmp.Or(table.Flush(), buffered.Flush())
}
