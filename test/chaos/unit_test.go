//go:build chaos

package chaos_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A unit supervises one of our programs as systemd would, with the times in its packaged unit file.
type unit struct {
	cluster *cluster
	name    string
	// command is ExecStart. afterStop is ExecStopPost, and may be nil.
	command                rig.Cmd
	afterStop              *rig.Cmd
	restartAfter, watchdog time.Duration
	enabled                atomic.Bool

	mu sync.Mutex
	// process is nil between two runs.
	process *rig.Process
	// pastLog is the output of the runs that have ended.
	pastLog        string
	ready, stopped bool
	ended, lastFed time.Time
	runs           int
}

// supervise returns a unit that is stopped.
func (c *cluster) supervise(n *node, file string, command rig.Cmd, afterStop *rig.Cmd) *unit {
	text := rig.Read(c.t, filepath.Join(rig.Root(), "deploy", "systemd", file))
	seconds := func(key string) time.Duration {
		match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(text)
		if match == nil {
			return 0
		}
		d, err := time.ParseDuration(strings.Replace(match[1], "min", "m", 1))
		rig.Must(c.t, err)
		return d
	}
	rig.Contains(c.t, text, "\nRestart=always\n")
	rig.Equal(c.t, strings.Contains(text, "\nExecStopPost="), afterStop != nil)
	u := &unit{
		cluster: c, name: file + " on " + n.name, afterStop: afterStop, stopped: true,
		restartAfter: seconds("RestartSec"), watchdog: seconds("WatchdogSec"),
	}
	notify := "/run/systemd/notify-" + file
	u.command = command.With("NOTIFY_SOCKET="+notify, fmt.Sprint("WATCHDOG_USEC=", u.watchdog.Microseconds()))
	socket, err := net.ListenPacket("unixgram", n.path(notify))
	rig.Must(c.t, err)
	rig.Must(c.t, os.Chmod(n.path(notify), 0o666))
	c.background.Go(func() { u.listen(socket) })
	c.background.Go(func() {
		defer socket.Close()
		c.every(pollInterval, u.tend)
	})
	return u
}

// listen takes the program's messages to systemd.
func (u *unit) listen(socket net.PacketConn) {
	for message := make([]byte, 4096); ; {
		size, _, err := socket.ReadFrom(message)
		if err != nil {
			return
		}
		u.mu.Lock()
		if text := string(message[:size]); strings.Contains(text, "READY=1") {
			u.ready = true
		} else if strings.Contains(text, "WATCHDOG=1") {
			u.lastFed = time.Now()
		}
		u.mu.Unlock()
	}
}

// tend does whatever is due: a start, a kill by the watchdog, or the work after an exit.
func (u *unit) tend() {
	u.mu.Lock()
	defer u.mu.Unlock()
	c := u.cluster
	switch {
	case u.process == nil:
		if !u.stopped && time.Since(u.ended) >= u.restartAfter {
			c.timeline.add("starting %s", u.name)
			u.ready, u.lastFed, u.runs = false, time.Now(), u.runs+1
			u.process = u.command.Start(c.t)
		}
	case u.process.Exited():
		u.afterExit()
	case u.watchdog > 0 && time.Since(u.lastFed) > u.watchdog:
		c.timeline.add("the watchdog kills %s", u.name)
		u.process.Kill()
	}
}

func (u *unit) afterExit() {
	c := u.cluster
	c.timeline.add("%s has ended with code %d", u.name, u.process.Wait(c.t))
	u.pastLog += u.process.Log()
	if u.afterStop != nil {
		u.pastLog += u.afterStop.Run(c.t).Output()
	}
	u.process, u.ended = nil, time.Now()
}

// stop does what "systemctl stop" does.
func (u *unit) stop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.cluster.timeline.add("stopping %s", u.name)
	u.stopped = true
	if u.process != nil {
		_ = syscall.Kill(u.process.Pid(), syscall.SIGTERM) // it may have just ended by itself
		u.afterExit()
	}
}

// start does what "systemctl start --no-block" does.
func (u *unit) start() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stopped, u.ended = false, time.Time{}
}

func (u *unit) restart() {
	u.stop()
	u.start()
}

func (u *unit) signal(signal syscall.Signal) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.cluster.signal(u.name, u.process, signal)
}

func (u *unit) isReady() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.process == nil || u.process.Exited() || !u.ready {
		return fmt.Errorf("%s is not ready", u.name)
	}
	return nil
}

// startsAgain returns a check that the program has been started since this call.
func (u *unit) startsAgain() func() error {
	count := func() int {
		u.mu.Lock()
		defer u.mu.Unlock()
		return u.runs
	}
	before := count()
	return func() error {
		if count() == before {
			return fmt.Errorf("%s has not been started again", u.name)
		}
		return nil
	}
}

// state returns the running process, if there is one, and the output of all runs.
func (u *unit) state() (*rig.Process, string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.process == nil {
		return nil, u.pastLog
	}
	return u.process, u.pastLog + u.process.Log()
}

// logs returns a check that the program has printed the text count more times since this call.
func (u *unit) logs(text string, count int) func() error {
	_, before := u.state()
	return func() error {
		if _, log := u.state(); strings.Count(log, text) < strings.Count(before, text)+count {
			return fmt.Errorf("%s has not logged %q", u.name, text)
		}
		return nil
	}
}
