package probe

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
)

// An Expectation says which answers of an HTTP server are healthy. The zero value takes any 2xx status with any body.
type Expectation struct {
	// Statuses, if there are any, take the place of 2xx.
	Statuses Statuses
	// Body, if set, must match as well.
	Body *BodyPattern
}

func (e Expectation) isSet() bool { return len(e.Statuses) > 0 || e.Body != nil }

func (e Expectation) acceptsStatus(status int) bool {
	if len(e.Statuses) > 0 {
		return slices.Contains(e.Statuses, status)
	}
	return status >= http.StatusOK && status < http.StatusMultipleChoices
}

// Statuses is a list of HTTP status codes.
type Statuses []int

// ParseStatuses reads a list such as "200,429" or "200, 429".
func ParseStatuses(list string) (Statuses, error) {
	const lowest, highest = 200, 599 // a 1xx status only announces the answer
	var statuses Statuses
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		status, err := strconv.Atoi(item)
		switch {
		case err != nil || strconv.Itoa(status) != item:
			return nil, errors.New("give each status as a number, with commas between them, as in 200,429")
		case status < lowest || status > highest:
			return nil, fmt.Errorf("no HTTP answer has the status %d; use %d to %d", status, lowest, highest)
		case !slices.Contains(statuses, status):
			statuses = append(statuses, status)
		}
	}
	return statuses, nil
}

// String returns text such as "200 or 429".
func (s Statuses) String() string {
	var words []string
	for _, status := range s {
		words = append(words, strconv.Itoa(status))
	}
	return strings.Join(words, " or ")
}

// A BodyPattern is a regular expression to search for in a body.
type BodyPattern struct {
	whole *regexp.Regexp
	// beforeEnd is the same expression followed by any character, so its $ cannot match where our read stopped.
	beforeEnd *regexp.Regexp
}

// ParseBodyPattern reads a regular expression in Go's syntax.
func ParseBodyPattern(text string) (*BodyPattern, error) {
	if text == "" {
		return nil, errors.New("an empty expression matches every body; for an empty body, write ^$")
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, fmt.Errorf(`%s in %#q; use Go's syntax for a regular expression, with \ before a literal ( [ * + or ?`,
			bad.Code, bad.Expr)
	}
	whole, err := regexp.Compile(text)
	if err != nil {
		return nil, err
	}
	// The parsed form is safe to put in parentheses. The text is not, since it may end within \Q.
	beforeEnd, err := regexp.Compile("(?:" + parsed.String() + ")(?s:.)")
	if err != nil {
		return nil, err
	}
	return &BodyPattern{whole: whole, beforeEnd: beforeEnd}, nil
}

// String returns the expression as it was written.
func (p *BodyPattern) String() string { return p.whole.String() }

// matches searches a whole body, with and without its last line break, so that ^ok$ finds "ok\n" as grep would.
func (p *BodyPattern) matches(body []byte) bool {
	line, hasLineBreak := bytes.CutSuffix(body, []byte("\n"))
	return p.whole.Match(body) || hasLineBreak && p.whole.Match(bytes.TrimSuffix(line, []byte("\r")))
}

// matchesStart searches the start of a longer body.
func (p *BodyPattern) matchesStart(start []byte) bool { return p.beforeEnd.Match(start) }
