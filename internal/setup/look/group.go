package look

import (
	"context"
	"os"
	"slices"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/group"
)

// groupMember returns a user in the identity's group, to stand for a checker whose own user is unknown.
// It returns nil if the identity has no group, or root's.
func (l *looker) groupMember() *User {
	const nobody = 65534
	gid, _ := group.Lookup(l.Node.Identity.Group) // bootstrap refuses a group that does not exist
	if gid <= 0 {
		return nil
	}
	if member, err := LookupUser(l.Node.Identity.Group); err == nil && member.isIn(gid) {
		return member
	}
	return &User{"", syscall.Credential{Uid: nobody, Gid: uint32(gid)}} //nolint:gosec // a group ID fits
}

// checkGroupGetsIn reports each directory that would keep the identity from its own group. One
// above the state directory is only a warning, since a container's mount does not pass through it.
func (l *looker) checkGroupGetsIn(ctx context.Context) {
	member, dir := l.groupMember(), l.Node.Identity.Dir
	if member == nil {
		return
	}
	for closed, info := range member.closedSteps(ctx, need{path: dir, how: execute}) {
		fix := member.open(closed, info)
		owner, _ := ownerOf(info)
		mayBeTheCheckers := owner != 0 && owner != os.Geteuid()
		if mayBeTheCheckers || slices.ContainsFunc(l.Problems, func(p Problem) bool { return p.Fix == fix }) {
			continue
		}
		isOurs := closed.path == dir || closed.path == l.Node.Config.StateDir
		l.refuseIf(isOurs, fix, "the group %s cannot enter %s, so the checker could not read its identity", l.Node.Identity.Group, closed.path)
	}
}
