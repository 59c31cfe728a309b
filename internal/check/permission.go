package check

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// A right is a file permission, as chmod and test spell it.
type right string

const (
	read  right = "r"
	enter right = "x"
)

func (r right) verb() string {
	if r == enter {
		return "enter"
	}
	return "read"
}

// A need is a file that a program reads, or a directory that it enters. One with no path is always met.
type need struct {
	path  string
	right right
	// isSecret is true if a remedy must not give the right to everyone.
	isSecret bool
}

func publicFile(path string) need { return need{path: path, right: read} }
func secretFile(path string) need { return need{path: path, right: read, isSecret: true} }
func directory(path string) need  { return need{path: path, right: enter} }

// steps returns each directory that must be entered on the way to the path and to its link's target, from the top
// down, and then the need itself. It leaves out what does not exist yet, since set-up creates that open to all.
func (n need) steps() (steps []need) {
	for _, path := range []string{n.path, resolve(n.path)} {
		for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			steps = append(steps, need{path: dir, right: enter, isSecret: n.isSecret})
		}
	}
	slices.SortStableFunc(steps, func(a, b need) int { return len(a.path) - len(b.path) })
	steps = append(slices.Compact(steps), n)
	return slices.DeleteFunc(steps, func(step need) bool {
		_, err := os.Stat(step.path)
		return err != nil
	})
}

// resolve follows the symbolic links in as much of a path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// hasRight asks the kernel, as the user, whether that user has a right to a path. So access control lists count.
// The files become the descriptors 3 and up of the process that asks.
// Only root can act as another user, so if anyone else asks, the answer is yes.
func hasRight(ctx context.Context, user *node.User, r right, path string, files ...*os.File) bool {
	test := exec.CommandContext(ctx, "/bin/sh", "-c", `test "$1" "$2"`, "sh", "-"+string(r), path)
	test.SysProcAttr = &syscall.SysProcAttr{Credential: &user.Credential}
	test.Env = []string{}
	test.Dir = "/"
	test.ExtraFiles = files
	err := test.Run()
	hasRun := test.ProcessState != nil
	return err == nil || !hasRun
}

// An obstacle is a file or directory whose permissions keep a user out.
type obstacle struct {
	need
	info fs.FileInfo
}

// obstacles returns every step on the way to a need that the user may not take. It returns none for a nil user.
func obstacles(ctx context.Context, user *node.User, n need) (all []obstacle) {
	if n.path == "" || user == nil {
		return nil
	}
	steps := n.steps()
	if len(steps) == 0 {
		return nil
	}
	last := steps[len(steps)-1]
	if hasRight(ctx, user, last.right, last.path) {
		return nil
	}
	for _, step := range steps {
		if o, found := obstacleAt(ctx, user, step); found {
			all = append(all, o)
		}
	}
	return all
}

// obstacleAt checks one file or directory.
func obstacleAt(ctx context.Context, user *node.User, step need) (o obstacle, found bool) {
	info, err := os.Stat(step.path)
	if err != nil || hasRightToFile(ctx, user, step.right, step.path) {
		return obstacle{}, false
	}
	return obstacle{step, info}, true
}

func (o obstacle) stat() *syscall.Stat_t {
	stat, _ := o.info.Sys().(*syscall.Stat_t) // every Unix has it
	return stat
}

// openTo returns the command that gives the user the right. The command never
// takes a right from the file's present group, which may be Nomad's or Consul's.
func (o obstacle) openTo(user *node.User) string {
	const groupBits = 0o070
	chmod := func(who string) string { return render.Shell("chmod", who+"+"+string(o.right), o.path) }
	switch {
	case !o.isSecret:
		return chmod("a")
	case user.IsIn(int(o.stat().Gid)):
		return chmod("ug")
	case o.info.Mode()&groupBits == 0:
		return render.Shell("chgrp", user.GroupName(), o.path) + " && " + chmod("g")
	}
	return addToACL(o.path, "g:"+user.GroupName()+":"+string(o.right))
}

// addToACL returns the command that adds an entry to a file's access control list.
// It uses systemd-tmpfiles, because many servers lack setfacl.
func addToACL(path, entry string) string {
	// systemd-tmpfiles follows no link, expands "%", and takes the path for a glob.
	escape := strings.NewReplacer("%", "%%", `\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)
	line := fmt.Sprintf("a+ %q - - - - %s", escape.Replace(resolve(path)), entry)
	return render.Shell("printf", `%s\n`, line) + " | systemd-tmpfiles --create -"
}
