package rig

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// Convert runs the command that an error's message suggests, in an empty directory, and returns
// the file that it wrote. It has no terminal, so answers is what it reads for any prompt.
func Convert(t testing.TB, message, answers string) string {
	t.Helper()
	suggestion := regexp.MustCompile(`convert it with "(.*)"`).FindStringSubmatch(message)
	if suggestion == nil {
		t.Fatalf("no command is suggested in: %s", message)
	}
	dir := Dir(t)
	path := filepath.Join(Root(), ".peers", "bin") + ":" + os.Getenv("PATH")
	if regexp.MustCompile(`^healthcert `).MatchString(suggestion[1]) {
		path = filepath.Dir(Binary(t, "healthcert")) + ":" + path
	}
	command := Command(Peer(t, "setsid"), "--wait", "sh", "-ec", suggestion[1]).In(dir).With("PATH=" + path)
	command.Stdin = answers
	command.Must(t)
	written, _ := filepath.Glob(filepath.Join(dir, "*.converted.*"))
	if len(written) == 0 {
		t.Fatalf("%s wrote no file", suggestion[1])
	}
	return written[0]
}
