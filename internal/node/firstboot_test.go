package node

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

func TestFirstBootRetriesAndThenEnablesTheUnits(t *testing.T) {
	n := newTestNode(t)
	rig.Write(t, n.path("etc/"+argsFile), "")
	attempts := 0
	boot := func(t *testing.T, goodAttempt int) error {
		attempts = 0
		return n.pkg().FirstBoot(t.Context(), time.Minute, func([]string) (Request, error) {
			attempts++
			if attempts < goodAttempt {
				return Request{}, errors.New("no secret yet")
			}
			return n.first(Provision, render.HTTP), nil
		})
	}
	synctest.Test(t, func(t *testing.T) { rig.Fails(t, boot(t, 14), "not enrolled") })
	rig.Equal(t, attempts, 13)
	rig.Contains(t, n.output.String(), "no secret yet")
	rig.Lacks(t, n.describe(t), firstBootDone)

	rig.Must(t, boot(t, 1))
	const enable = "enable --now --no-block "
	n.ran(t, enable+"healthgate", enable+"healthcert", enable+"healthprobe-relay")
	rig.Contains(t, n.describe(t), firstBootDone)
}

func TestArgsHoweverTheyWereSaved(t *testing.T) {
	const odd = "--nomad-config=/a b 'c' \"d\" $HOME `g`; #h"
	for way, saved := range rig.Saved("# Ours.\n" + odd + "\n\n--state-dir\n/* é\\n\n") {
		args, err := readArgs(rig.Write(t, filepath.Join(t.TempDir(), argsFile), saved))
		if want := []string{odd, "--state-dir", `/* é\n`}; err != nil || !slices.Equal(args, want) {
			t.Errorf("%s: got %q, %v; want %q", way, args, err, want)
		}
	}
}

func TestRefusedArgs(t *testing.T) {
	path := filepath.Join(t.TempDir(), argsFile)
	read := func() error {
		_, err := readArgs(path)
		return err
	}
	rig.Fails(t, read(), "bootstrap.args is missing")
	rig.Write(t, path, strings.Repeat("#", maxArgsSize+1))
	rig.Fails(t, read(), "at most 64 KiB")
	rig.Write(t, path, strings.Repeat("#", maxArgsSize))
	rig.Must(t, read())

	rig.Write(t, path, "--delegate=/dev\n--group\ndev\n")
	for _, mode := range []os.FileMode{0o664, 0o646} {
		rig.Must(t, os.Chmod(path, mode))
		rig.Fails(t, read(), "writable by nobody else")
	}
	rig.Must(t, os.Chmod(path, 0o644))
	rig.Must(t, read())

	rig.NeedRoot(t)
	rig.Must(t, os.Chown(path, 1, 0))
	rig.Fails(t, read(), "must belong to root")
}

// Each argument is one whole line.
func FuzzReadArgs(f *testing.F) {
	f.Add("# a comment\r\n--node\r\n  a b\r\n\r\n--dry-run")
	f.Add("--node=a\n")
	path := filepath.Join(f.TempDir(), argsFile)
	f.Fuzz(func(t *testing.T, text string) {
		args, err := readArgs(rig.Write(t, path, text))
		if err != nil {
			rig.Contains(t, err.Error(), path)
		}
		for _, arg := range args {
			if arg == "" || strings.ContainsAny(arg, "\r\n") {
				t.Fatalf("%q gave %q", text, arg)
			}
		}
	})
}
