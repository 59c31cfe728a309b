package rules_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// "make test-system" and "make soak" choose tests by name, so a tagged test with another name would never run.
func TestEveryTaggedTestIsInItsSuite(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(rig.Root(), "test", "*", "*_test.go"))
	rig.Must(t, err)
	for tag, prefix := range map[string]string{"system": "TestSystem", "soak": "TestSoak"} {
		count := 0
		for _, file := range files {
			source := rig.Read(t, file)
			if !strings.HasPrefix(source, "//go:build "+tag) {
				continue
			}
			for _, match := range regexp.MustCompile(`(?m)^func (Test\w+)`).FindAllStringSubmatch(source, -1) {
				if match[1] == "TestMain" {
					continue
				}
				if count++; !strings.HasPrefix(match[1], prefix) {
					t.Errorf("%s has the tag %s, so its name must start with %s", match[1], tag, prefix)
				}
			}
		}
		rig.Equal(t, count > 0, true)
	}
}
