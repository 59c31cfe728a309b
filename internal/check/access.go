package check

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// A need is a file that a program reads, or a directory that it enters.
type need struct {
	path string
	// right is "r" or "x", as chmod and test spell it.
	right string
	// isSecret is true if a remedy must not open the way to the file for everyone.
	isSecret bool
}

// access checks that each program whose user is known can read what it needs.
func access(ctx context.Context, p node.Plan) (findings []node.Finding) {
	c := p.Config()
	if p.Facts.Packaged && c.HasAgent() {
		gate := node.LookupUser(node.GateAccount)
		if p.Spec.Goal == node.Up && (gate == nil || node.LookupUser(node.ProbeAccount) == nil) {
			return one(ask("users", "exist").fail(`install the package, or run "systemd-sysusers"`,
				"the packaged units need the users %s and %s", node.GateAccount, node.ProbeAccount))
		}
		findings = unmetNeeds(ctx, "the gate", gate, need{c.Path, "r", false}, need{c.StateDir, "x", false},
			need{c.Gate.DenyFile, "r", false}, need{c.IdentityCAFile, "r", false}, need{c.NodeCAFile, "r", false})
	}
	for _, checker := range p.Spec.Checkers {
		user, id, name := p.Facts.Users[checker.Kind], p.Input(checker).Identity, programName(checker.Kind)
		if user == nil || user.Uid == 0 {
			continue
		}
		if gid, _ := group.Lookup(id.Group); !user.IsIn(gid) { // planning refuses a group that does not exist
			findings = append(findings, ask("disk", "read "+id.Dir).fail(rerunFor(p, checker.Kind, "group", user.GroupName()),
				"%s's user (%s) cannot read the identity's key in %s, since it is not in the key's group", name, user.Name, id.Dir))
		}
		needs := append(heartbeatNeeds(p, checker.Kind), need{id.Dir, "x", false})
		findings = append(findings, unmetNeeds(ctx, name, user, needs...)...)
	}
	return findings
}

// unknownUsers is access for a checker whose user is unknown. All that can be known is what its identity's group may do.
func unknownUsers(ctx context.Context, p node.Plan) (findings []node.Finding) {
	const nobody = 65534
	for _, checker := range p.Spec.Checkers {
		kind, id := checker.Kind, p.Input(checker).Identity
		r, name := ask("disk", "read "+id.Dir), programName(kind)
		gid, _ := group.Lookup(id.Group) // planning refuses a group that does not exist
		switch {
		case p.Facts.Users[kind] != nil || gid == 0 || id.Group == "" && kind == render.HAProxy:
		case id.Group == "" && kind.Daemon() == nil && p.Spec.Goal == node.Up && !p.Spec.Stored.Has(kind) && os.Geteuid() == 0:
			findings = append(findings, r.fail("name its group with --group, which is 0 if it runs as root",
				"only root could read the identity's key, and there is no unit or account here that shows as whom %s runs", name))
		case id.Group == "":
			findings = append(findings, r.note("if it runs as another, name its group with --group",
				"only this user can read the key of %s", name))
		default:
			member := &node.User{Credential: syscall.Credential{Uid: nobody, Gid: uint32(gid)}} //nolint:gosec // a group ID fits
			if account := node.LookupUser(id.Group); account != nil && account.IsIn(gid) {
				member = account
			}
			findings = append(findings, closedToGroup(ctx, p, kind, member, id.Dir)...)
		}
	}
	return findings
}

func closedToGroup(ctx context.Context, p node.Plan, kind render.Kind, member *node.User, identityDir string) (findings []node.Finding) {
	for _, n := range append(heartbeatNeeds(p, kind), need{identityDir, "x", false}) {
		closed, info := firstClosed(ctx, member, n)
		if info == nil || ownerOf(info) != 0 { // any other owner may be the checker's own user
			continue
		}
		finding := unmet(programName(kind), member, n, closed, info)
		if closed.path != n.path && closed.path != p.Spec.StateDir {
			finding.Result = node.Note // a container's mount does not pass through a directory above
		}
		findings = append(findings, finding)
	}
	return findings
}

func programName(kind render.Kind) string {
	if d := kind.Daemon(); d != nil {
		return d.Name
	}
	return string(kind)
}

// heartbeatNeeds returns the files with which the heartbeat reaches Consul. Any other checker has none.
func heartbeatNeeds(p node.Plan, kind render.Kind) []need {
	if kind != render.Consul {
		return nil
	}
	o := p.Facts.Agent.Consul.Access
	needs := []need{{p.Spec.ConsulTokenFile, "r", true}}
	if !o.IsSecure() {
		return needs
	}
	needs = append(needs, need{cmp.Or(o.KeyFile, o.CertFile), "r", true}, need{o.CertFile, "r", false},
		need{cmp.Or(o.CAFile, o.CAPath, o.SystemCAFile), "r", false})
	if o.CAFile == "" {
		entries, _ := os.ReadDir(o.CAPath) // consulAnswers reports a directory that cannot be read
		for _, entry := range entries {
			needs = append(needs, need{filepath.Join(o.CAPath, entry.Name()), "r", false})
		}
	}
	return needs
}

func unmetNeeds(ctx context.Context, program string, user *node.User, needs ...need) (findings []node.Finding) {
	reported := map[string]bool{}
	for _, n := range needs {
		if closed, info := firstClosed(ctx, user, n); info != nil && !reported[closed.path] {
			reported[closed.path] = true
			findings = append(findings, unmet(program, user, n, closed, info))
		}
	}
	return findings
}

func unmet(program string, user *node.User, n, closed need, info fs.FileInfo) node.Finding {
	verb := map[string]string{"r": "read", "x": "enter"}[closed.right]
	what := fmt.Sprintf("%s's user (%s) cannot %s %s", program, cmp.Or(user.Name, "in the group "+user.GroupName()), verb, closed.path)
	if closed.path != n.path {
		what += ", on the way to " + n.path
	}
	return ask("disk", verb+" "+closed.path).fail(openTo(user, closed, info), "%s", what)
}

// firstClosed returns the first step on the way to a file that the user may not take. info is
// nil if there is none. It passes over what does not exist yet, since set-up creates that open to all.
func firstClosed(ctx context.Context, user *node.User, n need) (closed need, info fs.FileInfo) {
	if n.path == "" || user == nil {
		return need{}, nil
	}
	var steps []need
	for _, path := range []string{n.path, resolve(n.path)} {
		for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			steps = append(steps, need{dir, "x", n.isSecret})
		}
	}
	slices.SortStableFunc(steps, func(a, b need) int { return len(a.path) - len(b.path) })
	steps = slices.DeleteFunc(append(slices.Compact(steps), n), func(step need) bool {
		_, err := os.Stat(step.path)
		return err != nil
	})
	if len(steps) == 0 || may(ctx, user, steps[len(steps)-1]) {
		return need{}, nil
	}
	for _, step := range steps {
		if !may(ctx, user, step) {
			info, _ = os.Stat(step.path) // nil if it has just gone
			return step, info
		}
	}
	return need{}, nil
}

// may asks the kernel as the user, so that access control lists count. Only root can, so for anyone else it says yes.
func may(ctx context.Context, user *node.User, n need) bool {
	test := exec.CommandContext(ctx, "/bin/sh", "-c", `test "$1" "$2"`, "sh", "-"+n.right, n.path)
	test.SysProcAttr, test.Env, test.Dir = &syscall.SysProcAttr{Credential: &user.Credential}, []string{}, "/"
	return test.Run() == nil || test.ProcessState == nil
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

// openTo returns the command that gives the user a right. It never takes one from another group, which may be Nomad's or Consul's.
func openTo(user *node.User, n need, info fs.FileInfo) string {
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch {
	case !n.isSecret:
		return render.Shell("chmod", "a+"+n.right, n.path)
	case user.IsIn(int(stat.Gid)):
		return render.Shell("chmod", "ug+"+n.right, n.path)
	case info.Mode()&0o070 == 0:
		return render.Shell("chgrp", user.GroupName(), n.path) + " && " + render.Shell("chmod", "g+"+n.right, n.path)
	}
	return render.Shell("setfacl", "-m", "g:"+user.GroupName()+":"+n.right, n.path)
}

func ownerOf(info fs.FileInfo) int {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid)
}
