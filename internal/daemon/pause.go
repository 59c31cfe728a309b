package daemon

import "time"

// WatchForPause starts to watch for a time in which this process does not run, as under
// SIGSTOP or heavy swapping. A timeout that spans such a pause says nothing about the
// peer. The returned function ends the watch, and reports whether there was a pause.
func WatchForPause() (paused func() bool) {
	const checkInterval, shortestPause = 100 * time.Millisecond, time.Second
	stop := make(chan struct{})
	result := make(chan bool, 1)
	lastRan := time.Now()
	go func() {
		ticks := time.Tick(checkInterval)
		sawPause, stopped := false, false
		for !stopped {
			select {
			case <-ticks:
			case <-stop:
				stopped = true
			}
			now := time.Now()
			if now.Sub(lastRan) > shortestPause {
				sawPause = true
			}
			lastRan = now
		}
		result <- sawPause
	}()
	return func() bool {
		close(stop)
		return <-result
	}
}
