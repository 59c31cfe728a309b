package rig

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A Page runs the code blocks of one page of the docs, so that the page is known to work.
type Page struct {
	// Dir is the directory in which the commands run.
	Dir string
	// Env starts with a PATH that has our programs and the peers.
	Env []string
	// Replacements are pairs that put the test's addresses and paths in place of the page's. An earlier pair wins.
	Replacements []string
	// Launcher, if set, is the command that starts the shell, such as one that enters a namespace.
	Launcher []string
	text     string
}

// ReadPage reads a page under docs/, for a test that supplies the files and the PATH itself.
func ReadPage(t testing.TB, name string) *Page {
	t.Helper()
	return &Page{Dir: Dir(t), text: Read(t, filepath.Join(Root(), "docs", name))}
}

// OpenPage reads a page under docs/. Its commands run beside the two files of the agent CA.
func OpenPage(t testing.TB, name string, ca Cert) *Page {
	t.Helper()
	p := ReadPage(t, name)
	Write(t, filepath.Join(p.Dir, "nomad-agent-ca.pem"), Read(t, ca.CertFile))
	Write(t, filepath.Join(p.Dir, "nomad-agent-ca-key.pem"), Read(t, ca.KeyFile))
	path := filepath.Dir(Binary(t, "healthcert")) + ":" + filepath.Dir(Peer(t, "nomad")) + ":" + filepath.Join(Root(), ".peers", "bin") + ":" + os.Getenv("PATH")
	p.Env = []string{"PATH=" + path, "HOME=" + p.Dir}
	return p
}

var fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")

// Block returns the one block of code in a language that stands directly under a heading. Output has the language "".
func (p *Page) Block(t testing.TB, heading, language string) string {
	t.Helper()
	_, section, _ := strings.Cut(p.text, "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	found := slices.DeleteFunc(fenced.FindAllStringSubmatch(section, -1), func(match []string) bool { return match[1] != language })
	if len(found) != 1 {
		t.Fatalf("%q has %d %s blocks, want one", heading, len(found), language)
	}
	code := strings.NewReplacer(p.Replacements...).Replace(found[0][2])
	Lacks(t, code, "example.com")
	return code
}

// Command returns the shell block under a heading. Pairs in replacements change it further.
func (p *Page) Command(t testing.TB, heading string, replacements ...string) Cmd {
	t.Helper()
	script := strings.NewReplacer(replacements...).Replace(p.Block(t, heading, "sh"))
	return Command(slices.Concat(p.Launcher, []string{"bash", "-euo", "pipefail", "-c", script})...).In(p.Dir).With(p.Env...)
}

// Follow runs the shell block under each heading, which must succeed.
func (p *Page) Follow(t testing.TB, headings ...string) {
	t.Helper()
	for _, heading := range headings {
		p.Command(t, heading).Must(t)
	}
}
