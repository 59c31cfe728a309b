package fleet

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Text is what a node says of itself, or a sentence that quotes it. A node can put anything
// there, so each of its forms is printable ASCII, which cannot steer a terminal or forge a row.
type Text string

// cell returns the text as one word of at most limit bytes, in quotes if need be.
func (t Text) cell(limit int) string {
	cell := string(t)
	needsQuotes := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }
	if strings.ContainsFunc(cell, needsQuotes) {
		cell = strconv.QuoteToASCII(cell)
	}
	return fit(cell, limit)
}

// phrase returns the text as words on one line of at most limit bytes.
func (t Text) phrase(limit int) string {
	quoted := strconv.QuoteToASCII(strings.Join(strings.Fields(string(t)), " "))
	return fit(strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`), limit)
}

func fit(text string, limit int) string {
	const more = "..."
	switch {
	case text == "":
		return "-"
	case len(text) > limit:
		return text[:limit-len(more)] + more
	}
	return text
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
