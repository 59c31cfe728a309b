package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

const (
	// argsFile, beside the config, holds the flags for first boot.
	argsFile    = "bootstrap.args"
	maxArgsSize = 64 << 10
	// firstBootDone, in the state directory, keeps the first-boot unit from running again.
	firstBootDone = "first-boot-done"

	firstBootRetry = 5 * time.Second
)

// FirstBoot sets the node up with the flags in bootstrap.args, which parse reads, and enables its units. It retries
// for as long as patience, because the agent's certificate and the issuer's secret may still be on their way.
func (p Package) FirstBoot(ctx context.Context, patience time.Duration, parse func([]string) (Request, error)) error {
	deadline := time.Now().Add(patience)
	for {
		err := p.tryFirstBoot(ctx, parse)
		if err == nil {
			return writeFile(filepath.Join(p.StateDir, firstBootDone), nil)
		}
		fmt.Fprintln(p.Out, "healthcert:", err) // the log would escape the lines and the quotes of a remedy
		if !time.Now().Before(deadline) {
			return errors.New("not enrolled; Nomad and Consul may start unchecked, and this unit will try again")
		}
		select {
		case <-time.After(firstBootRetry):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p Package) tryFirstBoot(ctx context.Context, parse func([]string) (Request, error)) error {
	args, err := readArgs(filepath.Join(filepath.Dir(p.UnitConfig), argsFile))
	if err != nil {
		return err
	}
	r, err := parse(args)
	if err != nil {
		return err
	}
	r.Goal, r.ConfigPath = FirstBoot, p.UnitConfig
	_, err = p.Run(ctx, r)
	return err
}

// readArgs reads one argument a line, with nothing quoted or expanded. It skips empty lines and comments.
func readArgs(path string) (args []string, err error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf(`%s is missing; write the flags for "healthcert bootstrap" there, one a line`, path)
	}
	// First boot runs as root, and whoever can write this file chooses what it does.
	const writableByOthers = 0o022
	owner, _ := ownerOf(info)
	if owner != os.Geteuid() || info.Mode()&writableByOthers != 0 || info.Size() > maxArgsSize {
		return nil, fmt.Errorf("%s must belong to root, be writable by nobody else and hold at most 64 KiB", path)
	}
	text, err := readfile.Text(path, maxArgsSize)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		arg := strings.Trim(line, " \t\n")
		if arg != "" && !strings.HasPrefix(arg, "#") {
			args = append(args, arg)
		}
	}
	return args, nil
}
