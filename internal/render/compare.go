package render

import (
	"slices"
	"strings"
)

// Marker is the comment by which set-up recognises a file that it may replace.
const Marker = "# Written by healthcert"

// header starts each rendered file.
const header = Marker + ".\n"

// Compare returns the settings that only one of two versions of a file has. It finds none
// if they differ only as two releases render the same settings: in comments, spacing or order.
func Compare(have, want []byte) (extra, missing []string) {
	extra = settings(string(have))
	for _, setting := range settings(string(want)) {
		if i := slices.Index(extra, setting); i >= 0 {
			extra = slices.Delete(extra, i, i+1)
		} else {
			missing = append(missing, setting)
		}
	}
	return extra, missing
}

// settings returns each line that is not a comment. Of a daemon's arguments it returns each flag with its value.
func settings(text string) (all []string) {
	for line := range strings.Lines(text) {
		line = strings.Join(strings.Fields(line), " ")
		args, isArgs := strings.CutPrefix(line, argsVariable+"=")
		switch {
		case isArgs:
			all = append(all, splitArgs(strings.Trim(args, `"`))...)
		case line != "" && !strings.HasPrefix(line, "#"):
			all = append(all, line)
		}
	}
	return all
}

func splitArgs(args string) (all []string) {
	wantsValue := false
	for word := range strings.FieldsSeq(args) {
		switch {
		case word == "--fail-safe": // earlier releases wrote this for what is now the heartbeat's only mode
		case wantsValue:
			all[len(all)-1] += " " + word
			wantsValue = false
		default:
			all = append(all, word)
			wantsValue = strings.HasPrefix(word, "--")
		}
	}
	return all
}
