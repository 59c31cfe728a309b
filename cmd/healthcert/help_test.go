package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEachKindOfConfigHasItsOwnHelp(t *testing.T) {
	listed := regexp.MustCompile(`(?m)^ +--([a-z-]+)`)
	for _, kind := range configKinds() {
		help := rig.Program(t, "healthcert", "config", kind.name, "--help").Must(t)
		if !regexp.MustCompile("healthcert config " + kind.name + ` - print \w`).MatchString(help) {
			t.Errorf("%s has no summary in:\n%s", kind.name, help)
		}
		var flags []string
		for _, match := range listed.FindAllStringSubmatch(help, -1) {
			flags = append(flags, match[1])
		}
		slices.Sort(flags)
		visible := slices.DeleteFunc(append(kind.flags, "help"), func(name string) bool { return name == "no-revoke" })
		rig.Equal(t, strings.Join(flags, " "), strings.Join(slices.Sorted(slices.Values(visible)), " "))
	}
}
