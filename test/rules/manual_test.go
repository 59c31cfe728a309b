package rules_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func readPage(t *testing.T, name string) string {
	t.Helper()
	return rig.Read(t, filepath.Join(rig.Root(), "docs", name))
}

// listed returns the pages that the README's table has between two headings.
func listed(t *testing.T, from, to string) (names []string) {
	t.Helper()
	_, table, _ := strings.Cut(rig.Read(t, filepath.Join(rig.Root(), "README.md")), "# "+from+"\n")
	table, _, _ = strings.Cut(table, "# "+to+"\n")
	for _, match := range link.FindAllStringSubmatch(table, -1) {
		names = append(names, filepath.Base(match[1]))
	}
	if len(names) == 0 {
		t.Fatalf("the README lists no page under %q", from)
	}
	return names
}

// goSource returns the text of the Go files that are tests, or of those that are not, by directory.
func goSource(t *testing.T, tests bool) map[string]string {
	t.Helper()
	source := map[string]string{}
	for _, path := range files(t, rig.Root(), ".go") {
		if strings.HasSuffix(path, "_test.go") == tests {
			source[filepath.Dir(path)] += rig.Read(t, path)
		}
	}
	return source
}

func someHasAll(source map[string]string, parts ...string) bool {
	for _, text := range source {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			return true
		}
	}
	return false
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	names := listed(t, "Documentation", "Contributing")
	for _, page := range files(t, filepath.Join(rig.Root(), "docs"), ".md") {
		if !slices.Contains(names, filepath.Base(page)) {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func TestEveryCommandOfTheGuidesIsRun(t *testing.T) {
	tests := goSource(t, true)
	for _, name := range listed(t, "Guides", "Reference") {
		for _, section := range regexp.MustCompile(`(?m)^##+ `).Split(readPage(t, name), -1) {
			title, body, _ := strings.Cut(section, "\n")
			hasCommands := strings.Contains(body, "```sh\n") || strings.Contains(body, "```console\n")
			if hasCommands && !strings.Contains(body, "has not been run") && !someHasAll(tests, strconv.Quote(name), strconv.Quote(title)) {
				t.Errorf("no test runs the commands under %q in %s", title, name)
			}
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	source := goSource(t, false)
	quoted := regexp.MustCompile("(?m)^\\| `([^`]+)`")
	tables := regexp.MustCompile(`(?s)\| the message has \|.*?\n\n`).FindAllString(readPage(t, "troubleshooting.md"), -1)
	rig.Equal(t, len(tables) > 0, true)
	for _, match := range quoted.FindAllStringSubmatch(strings.Join(tables, ""), -1) {
		if !someHasAll(source, match[1]) {
			t.Errorf("no program says %q", match[1])
		}
	}
}

// ownWords are the glossary's entries that a reader could not guess.
var ownWords = []string{"delegate", "gate", "heartbeat", "relay", "renewer", "key publisher", "deny list"}

func TestOurOwnWordsLinkToTheirMeaningAtFirstUse(t *testing.T) {
	notProse := regexp.MustCompile(`(?m)^#+ .*$|\]\([^)]*\)`)
	for _, name := range listed(t, "Guides", "Contributing") {
		text := notProse.ReplaceAllStringFunc(codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(readPage(t, name), ""), ""), func(s string) string { return s[:1] })
		for _, word := range ownWords {
			at := regexp.MustCompile(`(?i)\b` + word + `s?\b`).FindStringIndex(text)
			if at != nil && name != "glossary.md" && strings.LastIndex(text[:at[0]], "[") <= strings.LastIndex(text[:at[0]], "]") {
				t.Errorf("%s first has %q outside a link; link it to the glossary", name, word)
			}
		}
	}
}
