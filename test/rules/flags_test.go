package rules_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

var update = flag.Bool("update", false, "rewrite the flag lists in docs/commands.md and deploy/man")

// A helpFlag is one flag as --help lists it. The heading is empty for the common flags, which come first.
type helpFlag struct{ heading, name, text string }

var (
	helpHeading = regexp.MustCompile(`^ *([A-Z].*:)$`)
	helpLine    = regexp.MustCompile(`^ +(--\S+(?: \S+)?)  +(.+)$`)
	helpCommand = regexp.MustCompile(`(?m)^ {2,5}([a-z]+)  +\w`)
)

func help(t *testing.T, command string) string {
	t.Helper()
	words := strings.Fields(command)
	return rig.Program(t, words[0], append(words[1:], "--help")...).Must(t)
}

// flagsOf returns the flags of a command such as "healthcert up", apart from --help and --version.
func flagsOf(t *testing.T, command string) (flags []helpFlag) {
	t.Helper()
	heading := ""
	for line := range strings.SplitSeq(help(t, command), "\n") {
		if match := helpHeading.FindStringSubmatch(line); match != nil && len(flags) > 0 {
			heading = match[1]
		}
		match := helpLine.FindStringSubmatch(line)
		if match != nil && !strings.HasPrefix(match[1], "--help") && !strings.HasPrefix(match[1], "--version") {
			flags = append(flags, helpFlag{heading, match[1], match[2]})
		}
	}
	return flags
}

// commandsOf returns the program itself and each command that its help lists.
func commandsOf(t *testing.T, program string) []string {
	t.Helper()
	commands := []string{program}
	for _, match := range helpCommand.FindAllStringSubmatch(help(t, program), -1) {
		commands = append(commands, program+" "+match[1])
	}
	return commands
}

// A listFormat says how a kind of file marks and writes a list of flags. The first marker names a command, as in
// "flags healthprobe relay". If "without check" follows, the list leaves out the flags that it shares with that command.
type listFormat struct {
	begin, end    string // begin has %s for the command
	heading, item string
	escape        *strings.Replacer
}

func (f listFormat) list(flags []helpFlag) string {
	var text strings.Builder
	heading := ""
	if len(flags) > 0 {
		heading = flags[0].heading // the page's own words introduce the first flags
	}
	for _, flag := range flags {
		if flag.heading != heading {
			heading = flag.heading
			fmt.Fprintf(&text, f.heading, f.escape.Replace(heading))
		}
		fmt.Fprintf(&text, f.item, f.escape.Replace(flag.name), f.escape.Replace(flag.text))
	}
	return text.String()
}

// regenerate returns the page with its lists made afresh, and the commands that have a list.
func (f listFormat) regenerate(t *testing.T, page string) (fresh string, commands []string) {
	t.Helper()
	begin := fmt.Sprintf(regexp.QuoteMeta(f.begin), "([a-z ]+)")
	block := regexp.MustCompile("(?s)" + begin + ".*?" + regexp.QuoteMeta(f.end))
	fresh = block.ReplaceAllStringFunc(page, func(old string) string {
		marker := block.FindStringSubmatch(old)[1]
		command, other, hasOther := strings.Cut(marker, " without ")
		commands = append(commands, command)
		flags := flagsOf(t, command)
		if hasOther {
			shared := flagsOf(t, strings.Fields(command)[0]+" "+other)
			flags = slices.DeleteFunc(flags, func(flag helpFlag) bool { return slices.Contains(shared, flag) })
		}
		if len(flags) == 0 {
			t.Errorf("found no flag for %q", marker)
		}
		return fmt.Sprintf(f.begin, marker) + f.list(flags) + f.end
	})
	return fresh, commands
}

func TestFlagListsAreThoseOfThePrograms(t *testing.T) {
	markdown := listFormat{
		begin: "<!--flags %s-->\n", end: "<!--end-->\n",
		heading: "\n%s\n\n", item: "- `%s`: %s\n", escape: strings.NewReplacer(),
	}
	roff := listFormat{
		begin: ".\\\" flags %s\n", end: ".\\\" end\n",
		heading: ".PP\n%s\n", item: ".TP\n.B %s\n%s\n", escape: strings.NewReplacer("-", `\-`, "'", `\(aq`),
	}
	for _, file := range []struct {
		path     string
		format   listFormat
		programs []string
	}{
		{"docs/commands.md", markdown, []string{"healthcert", "healthgate", "healthprobe"}},
		{"deploy/man/healthgate.1", roff, []string{"healthgate"}},
		{"deploy/man/healthprobe.1", roff, []string{"healthprobe"}},
	} {
		path := filepath.Join(rig.Root(), file.path)
		page := rig.Read(t, path)
		fresh, listed := file.format.regenerate(t, page)
		if *update {
			rig.Must(t, os.WriteFile(path, []byte(fresh), 0o644))
		} else if fresh != page {
			t.Errorf("%s differs from --help; run: go test ./test/rules -run %s -update", file.path, t.Name())
		}
		for _, program := range file.programs {
			for _, command := range commandsOf(t, program) {
				if !slices.Contains(listed, command) && len(flagsOf(t, command)) > 0 {
					t.Errorf("%s has no list for %q; add the markers, and run this test with -update", file.path, command)
				}
			}
		}
	}
}

func TestHelpCommandPrintsThatCommandsHelp(t *testing.T) {
	commands := slices.Concat(commandsOf(t, "healthcert"), commandsOf(t, "healthprobe"))
	rig.Contains(t, strings.Join(commands, ","), "healthcert up", "healthcert trust", "healthprobe jwks")
	for _, command := range append(commands, "healthcert config haproxy") {
		words := strings.Fields(command)
		got := rig.Program(t, words[0], slices.Concat([]string{"help"}, words[1:])...).Must(t)
		rig.Equal(t, got, help(t, command))
		rig.Contains(t, got, command)
	}
	rig.Program(t, "healthcert", "help", "isue").Exits(t, 2, `unknown command "isue"`)
}

func TestHelpHidesFlagsThatDoNothing(t *testing.T) {
	rig.Contains(t, help(t, "healthprobe check"), "--on-unknown")
	rig.Lacks(t, help(t, "healthprobe heartbeat"), "--on-unknown", "--fail-safe")
	rig.Contains(t, help(t, "healthcert config vault-policy"), "--revoke")
	rig.Lacks(t, help(t, "healthcert config vault-policy")+help(t, "healthcert config"), "--no-revoke")
}
