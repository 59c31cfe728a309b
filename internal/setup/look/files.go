package look

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// A reader is a program, as a message names it, with the user that runs it.
type reader struct {
	program string
	*User
}

func (r reader) String() string {
	return fmt.Sprintf("%s's user (%s)", r.program, cmp.Or(r.Name, "in the group "+r.groupName()))
}

// A need is a file that a program uses.
type need struct {
	path string
	how  access
	// secret is true if a fix must not open the way to the file for everyone.
	secret bool
}

// checkConsulUser checks that Consul can read the file that we give it, without
// which it does not start, and can run healthprobe if that file says so.
func (l *looker) checkConsulUser(ctx context.Context) {
	if !l.Checker.UsesConsul() || l.Checker.Attaches() {
		return
	}
	r := reader{"Consul", l.Users.Consul}
	if r.User == nil {
		r.User = FindConsulUser(ctx, l.ConsulConfigDir, cmp.Or(l.consulAccess().Address, "127.0.0.1:8500"))
	}
	for _, f := range l.Files {
		switch {
		case filepath.Dir(f.Path) != filepath.Clean(l.ConsulConfigDir) || f.Mode&0o004 != 0:
		case r.User == nil:
			l.warn("Consul's user is unknown, and Consul will not start unless it can read %s, which holds a token", f.Path)
		case !r.mayReadPlanned(f):
			l.refuse(l.joinGroup(r, f), "%s could not read %s, which holds a token, and Consul would not start; it is not in the file's group", r, f.Path)
		}
	}
	if r.User == nil || l.Checker != checker.ConsulScript {
		return
	}
	l.checkNeeds(ctx, r, need{path: l.Node.Probe, how: execute})
	if l.starting {
		l.checkIdentity(ctx, r)
	}
}

// joinGroup returns the fix for a Consul file that has the wrong group. With
// script checks, --group chooses it. Otherwise the file takes its directory's.
func (l *looker) joinGroup(r reader, f File) string {
	if l.Checker == checker.ConsulScript {
		return l.rerun("group", r.groupName())
	}
	return command("chgrp", r.groupName(), filepath.Dir(f.Path))
}

// checkUnits checks that the gate, and the heartbeat or the relay, can read what they need.
func (l *looker) checkUnits(ctx context.Context) {
	c, programDir := l.Node.Config, filepath.Dir(l.Node.Probe)
	if l.Packaged {
		programDir = "/usr/bin"
		l.checkSandbox()
	}
	program := func(name string) need { return need{path: filepath.Join(programDir, name), how: execute} }
	if gate := (reader{"the gate", l.Users.Gate}); gate.User != nil && c.HasAgent() {
		l.checkNeeds(ctx, gate, program("healthgate"), need{path: c.Path, how: read}, need{path: c.StateDir, how: execute},
			need{path: c.Gate.DenyFile, how: read}, need{path: c.IdentityCAFile, how: read})
	}
	spec, _ := checker.Lookup(l.Checker)
	if spec.Daemon == nil {
		return
	} else if l.Users.Probe == nil {
		l.checkSecretsForGroup(ctx)
		return
	}
	probe := reader{spec.Daemon.Name(), l.Users.Probe}
	l.checkNeeds(ctx, probe, append(l.heartbeatNeeds(), program("healthprobe"))...)
	l.checkIdentity(ctx, probe)
}

// checkSecretsForGroup is for another supervisor, which runs the heartbeat as a user that we do not know.
// If the identity has a group, the user is in it, and can read a secret of root's only as that group can.
func (l *looker) checkSecretsForGroup(ctx context.Context) {
	member := l.groupMember()
	if member == nil {
		return
	}
	for _, n := range l.heartbeatNeeds() {
		if info, err := os.Stat(n.path); err == nil && n.secret {
			if uid, fileGroup := ownerOf(info); uid == 0 && !member.mayByMode(read, uid, fileGroup, info.Mode()) && !member.may(ctx, read, n.path, info) {
				l.refuse(member.open(n, info), "%s cannot read %s", reader{"the heartbeat", member}, n.path)
			}
		}
	}
}

// heartbeatNeeds returns the files with which a heartbeat reaches Consul, the secret ones first.
func (l *looker) heartbeatNeeds() []need {
	if !l.Checker.Attaches() {
		return nil
	}
	o := l.consulAccess()
	var needs []need
	// A token file that a fix replaces need not be opened to the heartbeat.
	if !slices.ContainsFunc(l.Problems, l.replacesToken) {
		needs = append(needs, need{o.TokenFile, read, true})
	}
	if !o.TLS && !strings.HasPrefix(o.Address, "https://") {
		return needs
	}
	needs = append(needs, need{cmp.Or(o.KeyFile, o.CertFile), read, true}, need{o.CertFile, read, false}, need{cmp.Or(o.CAFile, o.CAPath), read, false})
	if o.CAFile == "" {
		entries, _ := os.ReadDir(o.CAPath) // checkConsul reports a directory that cannot be read
		for _, entry := range entries {
			needs = append(needs, need{filepath.Join(o.CAPath, entry.Name()), read, false})
		}
	}
	return needs
}

// checkIdentity checks that a program will be able to read the identity's key.
func (l *looker) checkIdentity(ctx context.Context, r reader) {
	identity := l.Node.Identity
	l.checkNeeds(ctx, r, need{path: identity.Dir, how: execute})
	gid, _ := group.Lookup(identity.Group) // bootstrap refuses a group that does not exist
	if key := atomicfile.Private(identitydir.KeyFile, nil, gid); !r.mayReadPlanned(File{Mode: key.Mode, Group: key.Group}) {
		l.refuse(l.rerun("group", r.groupName()), "%s could not read the identity's key in %s, since it is not in the key's group", r, identity.Dir)
	}
}

// checkNeeds reports each file, and each directory above one, that is closed to a program.
// It passes over what does not exist yet, since set-up creates that open to all.
func (l *looker) checkNeeds(ctx context.Context, r reader, needs ...need) {
	reported := map[string]bool{}
	for _, n := range needs {
		if n.path == "" {
			continue
		}
		for closed, info := range r.closedSteps(ctx, n) {
			if reported[closed.path] {
				continue
			}
			reported[closed.path] = true
			verb := map[access]string{read: "read", execute: "run"}[closed.how]
			if info.IsDir() && closed.how == execute {
				verb = "enter"
			}
			what := fmt.Sprintf("%s cannot %s %s", r, verb, closed.path)
			if closed.path != n.path {
				what += ", on the way to " + n.path
			}
			l.refuse(r.open(closed, info), "%s", what)
		}
	}
}

// closedSteps yields each step on the way to a file that the user may not take. Behind
// a closed directory the kernel refuses everything, so there a file's mode decides.
func (u *User) closedSteps(ctx context.Context, n need) iter.Seq2[need, fs.FileInfo] {
	var steps []need
	for _, path := range []string{n.path, resolve(n.path)} {
		for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			steps = append(steps, need{dir, execute, n.secret})
		}
	}
	slices.SortStableFunc(steps, func(a, b need) int { return len(a.path) - len(b.path) })
	return func(yield func(need, fs.FileInfo) bool) {
		blocked := false
		for _, step := range append(slices.Compact(steps), n) {
			info, err := os.Stat(step.path)
			if err != nil {
				continue
			}
			uid, gid := ownerOf(info)
			if blocked && u.mayByMode(step.how, uid, gid, info.Mode()) || !blocked && u.may(ctx, step.how, step.path, info) {
				continue
			}
			if blocked = true; !yield(step, info) {
				return
			}
		}
	}
}

// resolve follows the symbolic links in as much of a path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// open returns the command that gives the user an access. It never takes one from another group, which may be Nomad's or Consul's.
func (u *User) open(n need, info fs.FileInfo) string {
	_, gid := ownerOf(info)
	switch how := string(n.how); {
	case !n.secret:
		return command("chmod", "a+"+how, n.path)
	case u.isIn(gid):
		return command("chmod", "ug+"+how, n.path)
	case info.Mode()&0o070 == 0:
		return command("chgrp", u.groupName(), n.path) + " && " + command("chmod", "g+"+how, n.path)
	default:
		return addToACL(n.path, u.aclName()+":"+how)
	}
}

// addToACL returns the command that adds an entry to a file's access control list. Many servers lack
// setfacl, and systemd can do the same, for a path that needs no escaping.
func addToACL(path, entry string) string {
	_, noSetfacl := exec.LookPath("setfacl")
	_, noSystemd := exec.LookPath("systemd-tmpfiles")
	if noSetfacl == nil || noSystemd != nil || command(path) != path || strings.Contains(path, "%") {
		return command("setfacl", "-m", entry, path)
	}
	return command("echo", "a+ "+path+" - - - - "+entry) + " | systemd-tmpfiles --create -"
}
