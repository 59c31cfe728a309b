package daemon_test

import (
	"flag"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWatch(t *testing.T) {
	for line, conflicts := range map[string]string{
		"-text a -text a -on -on=true -time 60s -time 1m -func a -func a -many a -many b": "",
		"-text default -text b": "--text", "-text a -text=": "--text", "-text= -text a": "--text", "-text a -text b -text a": "--text",
		"-on -on=false": "--on", "-time 1s -time 2s": "--time", "-func a -func b": "--func",
	} {
		set := flag.NewFlagSet("", flag.ContinueOnError)
		set.String("text", "default", "")
		set.Bool("on", false, "")
		set.Duration("time", 0, "")
		set.Func("func", "", func(string) error { return nil })
		set.Func("many", "", func(string) error { return nil })
		conflict := daemon.RefuseRepeatedFlags(set, "many")
		rig.Must(t, set.Parse(strings.Fields(line)))
		if conflicts == "" {
			rig.Must(t, conflict())
		} else {
			rig.Fails(t, conflict(), conflicts+" is given twice")
		}
	}
}
