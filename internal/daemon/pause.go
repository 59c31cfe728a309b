package daemon

import "time"

// WatchForPause starts to look for a moment in which this process does not run, as
// under SIGSTOP or heavy swapping. A timeout that spans one says nothing about the
// peer. The returned function ends the watch, and reports whether there was one.
func WatchForPause() (paused func() bool) {
	stop, result, last := make(chan struct{}), make(chan bool, 1), time.Now()
	go func() {
		seen := false
		for tick, running := time.Tick(100*time.Millisecond), true; running; {
			select {
			case <-tick:
			case <-stop:
				running = false
			}
			now := time.Now()
			seen, last = seen || now.Sub(last) > time.Second, now
		}
		result <- seen
	}()
	return func() bool { close(stop); return <-result }
}
