package rig

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// Saved returns text in each form in which an editor, a shell or Windows might save it,
// keyed by the name of the form.
func Saved(text string) map[string][]byte {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder, s string) (out []byte) {
		for _, unit := range utf16.Encode([]rune(s)) {
			out = order.AppendUint16(out, unit)
		}
		return out
	}
	return map[string][]byte{
		"clean":             []byte(text),
		"CRLF":              []byte(crlf),
		"CR":                []byte(strings.ReplaceAll(text, "\n", "\r")),
		"byte-order mark":   []byte("\ufeff" + crlf),
		"UTF-16":            wide(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16 big-endian": wide(binary.BigEndian, "\ufeff"+text),
		"indented":          []byte("\t  " + strings.ReplaceAll(text, "\n", "\n\t  ")),
		"trailing spaces":   []byte(strings.ReplaceAll(text, "\n", "  \n")),
		"no final newline":  []byte(strings.TrimSuffix(text, "\n")),
		"blank lines":       []byte("\n\n" + text + "\n\n"),
	}
}
