package rig

import (
	"strings"
	"testing"
)

// Steps are the shell block under one heading of a page. Each comment in it starts a step, and says where
// that step runs. The test fails unless it takes every step, in order.
type Steps struct{ left []string }

// Steps reads a block. Pairs in replacements put the test's names in place of the page's.
func (p *Page) Steps(t testing.TB, heading string, replacements ...string) *Steps {
	t.Helper()
	block := strings.NewReplacer(replacements...).Replace(p.Block(t, heading, "sh"))
	parts := strings.Split("\n"+block, "\n# ")
	Equal(t, parts[0], "")
	s := &Steps{left: parts[1:]}
	t.Cleanup(func() {
		if len(s.left) > 0 && !t.Failed() {
			t.Errorf("these steps under %q were not run: %q", heading, s.left)
		}
	})
	return s
}

// Next returns the commands of the next step, whose comment must start with the place.
func (s *Steps) Next(t testing.TB, place string) string {
	t.Helper()
	if len(s.left) == 0 || !strings.HasPrefix(s.left[0], place) {
		t.Fatalf("the next step does not run %s: %q", place, s.left)
	}
	_, commands, _ := strings.Cut(s.left[0], "\n")
	s.left = s.left[1:]
	return commands
}
