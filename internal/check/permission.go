package check

import (
	"context"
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

// steps returns the directories above the path and above its link's target, from the top down, and then the need
// itself. It leaves out what does not exist yet, since set-up creates that open to all.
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

// isMetFor asks the kernel as the user, so that access control lists count.
// Only root can act as another user, so for anyone else the answer is yes.
func (n need) isMetFor(ctx context.Context, user *node.User) bool {
	test := exec.CommandContext(ctx, "/bin/sh", "-c", `test "$1" "$2"`, "sh", "-"+string(n.right), n.path)
	test.SysProcAttr = &syscall.SysProcAttr{Credential: &user.Credential}
	test.Env = []string{}
	test.Dir = "/"
	err := test.Run()
	hasRun := test.ProcessState != nil
	return err == nil || !hasRun
}

// An obstacle is a file or directory whose permissions keep a user out.
type obstacle struct {
	need
	info fs.FileInfo
}

// firstObstacle returns the first step on the way to a need that the user may not take. A nil user meets none.
func firstObstacle(ctx context.Context, user *node.User, n need) (o obstacle, found bool) {
	if n.path == "" || user == nil {
		return obstacle{}, false
	}
	steps := n.steps()
	if len(steps) == 0 || steps[len(steps)-1].isMetFor(ctx, user) { // the usual case takes one process
		return obstacle{}, false
	}
	for _, step := range steps {
		if !step.isMetFor(ctx, user) {
			info, err := os.Stat(step.path)
			return obstacle{step, info}, err == nil
		}
	}
	return obstacle{}, false
}

// obstacles returns every step on the way to a need that the user may not take.
// Behind a closed directory the kernel refuses everything, so there a file's mode decides.
func obstacles(ctx context.Context, user *node.User, n need) []obstacle {
	first, found := firstObstacle(ctx, user, n)
	if !found {
		return nil
	}
	all, steps := []obstacle{first}, n.steps()
	for _, step := range steps[slices.Index(steps, first.need)+1:] {
		info, err := os.Stat(step.path)
		if o := (obstacle{step, info}); err == nil && !o.modeAdmits(user) {
			all = append(all, o)
		}
	}
	return all
}

func (o obstacle) modeAdmits(user *node.User) bool {
	forOthers := map[right]fs.FileMode{read: 0o004, enter: 0o001}[o.right]
	switch {
	case o.stat().Uid == user.Uid:
		return o.info.Mode()&(forOthers<<6) != 0
	case user.IsIn(int(o.stat().Gid)):
		return o.info.Mode()&(forOthers<<3) != 0
	}
	return o.info.Mode()&forOthers != 0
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
// Many servers lack setfacl. systemd can do the same, for a path that needs no escaping.
func addToACL(path, entry string) string {
	_, noSetfacl := exec.LookPath("setfacl")
	_, noSystemd := exec.LookPath("systemd-tmpfiles")
	isPlain := render.Shell(path) == path && !strings.Contains(path, "%")
	if noSetfacl != nil && noSystemd == nil && isPlain {
		return render.Shell("echo", "a+ "+path+" - - - - "+entry) + " | systemd-tmpfiles --create -"
	}
	return render.Shell("setfacl", "-m", entry, path)
}
