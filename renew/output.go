package renew

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// A hookOutput is the pipe to which a hook prints, and the end of what has come through it.
type hookOutput struct {
	reader, writer *os.File
	tail           tailBuffer
	copied         chan error
}

func newHookOutput() (o *hookOutput, err error) {
	o = &hookOutput{copied: make(chan error, 1)}
	if o.reader, o.writer, err = os.Pipe(); err != nil {
		return nil, err
	}
	go func() {
		_, err := io.Copy(&o.tail, o.reader)
		o.copied <- err
	}()
	return o, nil
}

// finish returns the end of the output, once the hook has exited.
func (o *hookOutput) finish() string {
	_ = o.writer.Close()
	_ = o.reader.SetReadDeadline(time.Now().Add(time.Second))
	if err := <-o.copied; err == nil {
		_ = o.reader.Close()
	} else {
		drain(o.reader)
	}
	return string(o.tail)
}

// drain discards what comes through a pipe that a daemon has inherited from the hook. Closing it would kill the
// daemon at its next write, and so would our own exit. So cat reads it, and ends when the daemon does.
func drain(pipe *os.File) {
	_ = pipe.SetReadDeadline(time.Time{})
	cat := exec.Command("cat")
	cat.Stdin, cat.Dir, cat.Env, cat.SysProcAttr = pipe, "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	err := cat.Start()
	go func() {
		defer pipe.Close()
		if err == nil {
			_ = cat.Wait()
		}
		_, _ = io.Copy(io.Discard, pipe) // in an image with no cat, this serves for as long as we run
	}()
}

// A tailBuffer keeps the end of what is written to it.
type tailBuffer []byte

func (t *tailBuffer) Write(p []byte) (int, error) {
	const keep = 512
	*t = append(*t, p[max(len(p)-keep, 0):]...)
	*t = (*t)[max(len(*t)-keep, 0):]
	return len(p), nil
}
