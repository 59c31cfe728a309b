package daemon

// OffMainThread runs a program while its main thread stays idle, and returns the program's exit code. Call it from
// main, in a package whose init calls runtime.LockOSThread, so that no other goroutine runs on that thread.
//
// Linux hands a signal to the main thread even while that thread waits for a hung mount, where
// it cannot run the handler. A daemon that touched a file there could then ignore SIGTERM.
func OffMainThread(run func() int) int {
	code := make(chan int)
	go func() { code <- run() }()
	return <-code
}
