package threats_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A rowElsewhere is a row that a test in another package holds.
type rowElsewhere struct {
	name      string
	dir, test string
}

func rowsElsewhere() []rowElsewhere {
	return []rowElsewhere{
		{"a Vault login or token", "test/issuers", "TestAStolenVaultCredentialIsShutOut"},
		{"the right to change Vault's mount", "test/issuers", "TestVaultsOldDelegateCanStillRevoke"},
		{
			"a step-ca provisioner's password, or an agent's key under X5C",
			"test/issuers", "TestAStolenStepCACredentialIsShutOut",
		},
		{"step-ca's delegate", "test/issuers", "TestAStolenStepCACredentialIsShutOut"},
	}
}

var (
	// A table's body follows the line of dashes under its header.
	tableBody = regexp.MustCompile(`(?m)^\|-[-|]*\n((?:\|.*\n)+)`)
	markup    = regexp.MustCompile("[\\[`]|\\]\\([^)]*\\)")
	headings  = regexp.MustCompile(`(?m)^##+ `)
)

func readPage(t *testing.T) string {
	t.Helper()
	return rig.Read(t, filepath.Join(rig.Root(), "docs", "threat-model.md"))
}

// testSource returns the text of a package's tests.
func testSource(t *testing.T, dir string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(rig.Root(), dir, "*_test.go"))
	rig.Must(t, err)
	source := ""
	for _, file := range files {
		source += rig.Read(t, file)
	}
	return source
}

func TestEveryRowHasATest(t *testing.T) {
	var onPage []string
	for _, table := range tableBody.FindAllStringSubmatch(readPage(t), -1) {
		for line := range strings.Lines(table[1]) {
			firstCell := strings.Split(line, "|")[1]
			onPage = append(onPage, strings.TrimSpace(markup.ReplaceAllString(firstCell, "")))
		}
	}
	var tested []string
	for _, row := range rowsElsewhere() {
		tested = append(tested, row.name)
		if !strings.Contains(testSource(t, row.dir), "\nfunc "+row.test+"(") {
			t.Errorf("the row %q is left to %s, which is not in %s", row.name, row.test, row.dir)
		}
	}
	for _, rows := range rowsByCluster() {
		for _, row := range rows {
			tested = append(tested, row.name)
		}
	}
	for _, name := range onPage {
		if !slices.Contains(tested, name) {
			t.Errorf("the row %q has no test", name)
		}
	}
	for _, name := range tested {
		if !slices.Contains(onPage, name) {
			t.Errorf("the page has no row %q", name)
		}
	}
}

func TestEveryResponseIsRun(t *testing.T) {
	source := testSource(t, "test/threats")
	responses := 0
	for _, section := range headings.Split(readPage(t), -1) {
		heading, body, _ := strings.Cut(section, "\n")
		if !strings.Contains(body, "```sh\n") {
			continue
		}
		responses++
		if !strings.Contains(source, "respond(t, "+strconv.Quote(heading)) {
			t.Errorf("no test runs the commands under %q", heading)
		}
	}
	rig.Equal(t, responses > 0, true)
}
