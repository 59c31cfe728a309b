package check

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// knownUsersCanRead checks that each program whose user is known can read what it needs.
func knownUsersCanRead(ctx context.Context, p node.Plan) (findings []node.Finding) {
	c := p.Config()
	if p.Facts.Packaged && c.HasAgent() {
		gateUser, probeUser := node.LookupUser(node.GateAccount), node.LookupUser(node.ProbeAccount)
		if p.Spec.Goal == node.Up && (gateUser == nil || probeUser == nil) {
			return one(ask(toUsers, "exist").fail(`install the package, or run "systemd-sysusers"`,
				"the packaged units need the users %s and %s", node.GateAccount, node.ProbeAccount))
		}
		findings = unmetNeeds(ctx, p, "the gate", gateUser, []need{
			publicFile(c.Path), directory(c.StateDir), directory(c.StoreDir()),
			publicFile(c.Gate.DenyFile), publicFile(c.IdentityCAFile), publicFile(c.NodeCAFile),
		})
	}
	for _, checker := range p.Spec.Checkers {
		user := p.Facts.Users[checker.Kind]
		if user == nil || user.Uid == 0 {
			continue
		}
		id, program := p.Input(checker).Identity, programName(checker.Kind)
		gid, _ := atomicfile.LookupGroup(id.Group) // planning refuses a group that does not exist
		if !user.IsIn(gid) {
			fix := rerunFor(p, checker.Kind, groupFlag, user.GroupName())
			findings = append(findings, ask(toDisk, "read "+id.Dir).fail(fix,
				"%s's user (%s) cannot read the identity's key in %s, since it is not in the key's group",
				program, user.Name, id.Dir))
		}
		findings = append(findings, unmetNeeds(ctx, p, program, user, checkerNeeds(p, checker))...)
	}
	return findings
}

// groupsCanRead covers each checker whose user is unknown. It checks what the identity's group may read.
func groupsCanRead(ctx context.Context, p node.Plan) (findings []node.Finding) {
	for _, checker := range p.Spec.Checkers {
		groupName := p.Input(checker).Identity.Group
		switch {
		case p.Facts.Users[checker.Kind] != nil:
			continue
		case groupName == "":
			findings = append(findings, keyWithoutGroup(p, checker)...)
		default:
			findings = append(findings, closedToGroup(ctx, p, checker, groupName)...)
		}
	}
	return findings
}

// keyWithoutGroup rates a checker whose user is unknown, and whose key only the key's owner can read.
func keyWithoutGroup(p node.Plan, checker node.Checker) []node.Finding {
	kind := checker.Kind
	if kind == render.HAProxy { // it reads its certificate as root
		return nil
	}
	r := ask(toDisk, "read "+p.Input(checker).Identity.Dir)
	isAddedByRoot := p.Spec.Goal == node.Up && !p.Spec.Stored.Has(kind) && os.Geteuid() == 0
	if isAddedByRoot && kind.Daemon() == nil {
		return one(r.fail("name its group with --group, which is 0 if it runs as root",
			"only root could read the identity's key, and there is no unit or account here that shows as whom %s runs",
			programName(kind)))
	}
	return one(r.note("if it runs as another, name its group with --group",
		"only this user can read the key of %s", programName(kind)))
}

// closedToGroup reports the files of root's that a checker needs, and that a member of its group cannot reach.
func closedToGroup(ctx context.Context, p node.Plan, checker node.Checker, groupName string) (findings []node.Finding) {
	const nobody = 65534
	gid, _ := atomicfile.LookupGroup(groupName) // planning refuses a group that does not exist
	if gid == 0 {
		return nil
	}
	member := node.LookupUser(groupName)
	if member == nil || !member.IsIn(gid) {
		member = &node.User{Credential: syscall.Credential{Uid: nobody, Gid: uint32(gid)}} //nolint:gosec // it fits
	}
	for _, n := range checkerNeeds(p, checker) {
		found := obstacles(ctx, member, n)
		if len(found) == 0 {
			continue
		}
		first := found[0]
		if first.stat().Uid != 0 { // any owner but root may be the checker's own user
			continue
		}
		finding := obstacleFinding(programName(checker.Kind), member, n, first)
		if first.path != n.path && first.path != p.Spec.StateDir {
			finding.Result = node.Note // in a container, a mount bypasses the directories above
		}
		findings = append(findings, finding)
	}
	return findings
}

// programName returns what a message calls a checker.
func programName(kind render.Kind) string {
	if daemon := kind.Daemon(); daemon != nil {
		return daemon.Name
	}
	return string(kind)
}

// checkerNeeds returns the files and directories that a checker must be able to reach.
func checkerNeeds(p node.Plan, checker node.Checker) (needs []need) {
	if checker.Kind == render.Consul {
		needs = heartbeatNeeds(p)
	}
	return append(needs, directory(p.Input(checker).Identity.Dir))
}

// heartbeatNeeds returns the files with which the heartbeat reaches Consul.
func heartbeatNeeds(p node.Plan) []need {
	access := p.Facts.Agent.Consul.Access
	needs := []need{secretFile(p.Spec.ConsulTokenFile)}
	if !access.IsSecure() {
		return needs
	}
	needs = append(needs,
		secretFile(cmp.Or(access.KeyFile, access.CertFile)),
		publicFile(access.CertFile),
		publicFile(cmp.Or(access.CAFile, access.CAPath, access.SystemCAFile)))
	if access.CAFile == "" {
		entries, _ := os.ReadDir(access.CAPath) // consulAnswers reports a directory that cannot be read
		for _, entry := range entries {
			needs = append(needs, publicFile(filepath.Join(access.CAPath, entry.Name())))
		}
	}
	return needs
}

// unmetNeeds reports each obstacle once, however many needs it blocks.
func unmetNeeds(ctx context.Context, p node.Plan, program string, user *node.User, needs []need) []node.Finding {
	var findings []node.Finding
	reported := map[string]bool{}
	for _, n := range needs {
		if mustMove(p, n.path) { // new permissions would not help; unitsSeeTheirFiles has the remedy
			continue
		}
		for _, o := range obstacles(ctx, user, n) {
			if !reported[o.path] {
				reported[o.path] = true
				findings = append(findings, obstacleFinding(program, user, n, o))
			}
		}
	}
	return findings
}

func obstacleFinding(program string, user *node.User, n need, o obstacle) node.Finding {
	request := o.right.verb() + " " + o.path
	userName := cmp.Or(user.Name, "in the group "+user.GroupName())
	what := fmt.Sprintf("%s's user (%s) cannot %s", program, userName, request)
	if o.path != n.path {
		what += ", on the way to " + n.path
	}
	return ask(toDisk, request).fail(o.openTo(user), "%s", what)
}
