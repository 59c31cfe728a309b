package probe

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

const userAgent = "healthprobe"

// AddHeader adds a line of the form "Name: value". Its errors never quote the
// value, which may be a secret.
func AddHeader(header http.Header, line string) error {
	const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
	name, value, found := strings.Cut(line, ":")
	name = http.CanonicalHeaderKey(strings.TrimSpace(name))
	value = strings.TrimSpace(value)
	isControl := func(r rune) bool { return isBlankOrControl(r) && r != ' ' && r != '\t' }
	hasOtherValue := header[name] != nil && header.Get(name) != value
	switch {
	case !found || name == "" || strings.Trim(name, nameCharacters) != "":
		return errors.New(`a header must be written "Name: value"`)
	case strings.ContainsFunc(value, isControl):
		return fmt.Errorf("the value of %s holds a line break or another control character", name)
	case slices.Contains([]string{"Content-Length", "Transfer-Encoding", "Upgrade"}, name):
		return fmt.Errorf("%s would change how the request is sent; leave it out", name)
	case (name == "Host" || name == "User-Agent") && hasOtherValue:
		return fmt.Errorf("%s is given twice, and a request has only one; leave one out", name)
	}
	header.Add(name, value)
	return nil
}

func isBlankOrControl(r rune) bool { return r <= ' ' || r == '\x7f' }

// headers returns every header of a request, Host included.
func (c *Checker) headers() (http.Header, error) {
	given := http.Header{}
	maps.Copy(given, c.Header.Clone())
	if c.HeaderFile != "" {
		if err := readHeaders(given, c.HeaderFile); err != nil {
			return nil, err
		}
	}
	header := http.Header{"Host": {c.host()}, "User-Agent": {userAgent}}
	maps.Copy(header, given)
	return header, nil
}

// host returns the Host header. It follows the server name, or else a server with
// several sites would show one site's certificate and answer for another.
func (c *Checker) host() string {
	switch {
	case c.ServerName == "":
		return c.Target.host
	case strings.Contains(c.ServerName, ":"):
		return "[" + c.ServerName + "]"
	}
	return c.ServerName
}

// readHeaders adds the headers in a file, which has one on each line. It skips empty lines and comments.
func readHeaders(header http.Header, path string) error {
	text, err := readfile.Text(path, readfile.MaxSecret)
	if err != nil {
		return err
	}
	hasHeader := false
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if strings.ContainsAny(line, "\u00a0\u202f\u200b") { // a server would take these for part of a token
			return fmt.Errorf("%s:%d: the line holds a no-break or zero-width space, "+
				"as text pasted from a web page may; type it again", path, i+1)
		}
		if err := AddHeader(header, line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		hasHeader = true
	}
	if !hasHeader {
		return fmt.Errorf(`%s holds no header; write "Name: value" lines into it`, path)
	}
	return nil
}
