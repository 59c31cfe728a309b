package renewer

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyPassesThatKeepComingReplaceAStoppedService(t *testing.T) {
	const minute, hour, life = time.Minute, time.Hour, 7 * 24 * time.Hour
	for name, c := range map[string]struct {
		gaps []time.Duration
		// lasts is how long after the last pass the node still counts as renewed.
		lasts time.Duration
	}{
		"one pass":                  {nil, 0},
		"a script that runs twice":  {[]time.Duration{time.Second}, 10 * minute},
		"one pass a day":            {[]time.Duration{24 * hour, 24 * hour}, 10 * minute},
		"the packaged timer":        {[]time.Duration{3 * minute}, 10 * minute},
		"hourly cron":               {[]time.Duration{hour}, 2 * hour},
		"the slowest cron":          {[]time.Duration{life / 15}, life / 10},
		"cron after a trial":        {[]time.Duration{minute, 5 * hour}, 10 * hour},
		"cron at uneven hours":      {[]time.Duration{7 * hour, 7 * hour, 3 * hour}, 14 * hour},
		"cron and a script":         {[]time.Duration{hour, minute, minute, minute}, 2 * hour},
		"cron after a day off":      {[]time.Duration{hour, 24 * hour}, 2 * hour},
		"a clock that was set back": {[]time.Duration{hour, -24 * hour}, 2 * hour},
		"a timer after a night off": {[]time.Duration{8 * hour, minute, minute, minute, minute, minute, minute, minute}, 10 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Now()
			state := State{Found: true}.afterPass(now, life)
			for _, gap := range c.gaps {
				now = now.Add(gap)
				state.Found = true
				state = state.afterPass(now, life)
			}
			rig.Equal(t, state.IsScheduled(now.Add(c.lasts)), false)
			if c.lasts > 0 {
				rig.Equal(t, state.IsScheduled(now.Add(c.lasts-time.Second)), true)
			}
		})
	}
}

func TestAPassThatIsTypedAtATerminalIsNoSignOfATimer(t *testing.T) {
	c := new(config.Config)
	c.StateDir = t.TempDir()
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	rig.Must(t, err)
	defer terminal.Close()
	isScheduledAfterAPass := func(stdin *os.File) bool {
		defer func(saved *os.File) { os.Stdin = saved }(os.Stdin)
		os.Stdin = stdin
		rig.Must(t, NoteOnce(c, true))
		state, err := ReadState(c.StateDir)
		rig.Must(t, err)
		return state.IsScheduled(time.Now())
	}
	null, err := os.Open(os.DevNull)
	rig.Must(t, err)
	defer null.Close()
	rig.Equal(t, isScheduledAfterAPass(terminal), false)
	rig.Equal(t, isScheduledAfterAPass(null), true)
}

func TestThePackagedTimerFetchesACRLBeforeFleetMissesIt(t *testing.T) {
	unit := rig.Read(t, filepath.Join("..", "..", "deploy", "systemd", "healthcert-renew.timer"))
	setting := func(pattern, suffix string) time.Duration {
		d, err := time.ParseDuration(regexp.MustCompile(pattern).FindStringSubmatch(unit)[1] + suffix)
		rig.Must(t, err)
		return d
	}
	period, delay := setting(`OnCalendar=\*:0/(\d+)`, "m"), setting(`RandomizedDelaySec=(\w+)`, "")
	const slowPass = time.Minute
	rig.Equal(t, period+delay+slowPass < revocation.SpreadTime, true)
	rig.Equal(t, 3*period+delay < leastPassPatience, true)
}
