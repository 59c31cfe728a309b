package node

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/render"
)

// The accounts with which the packaged units run.
const (
	GateAccount  = "healthgate"
	ProbeAccount = "healthprobe"
)

// A User is the user and the groups with which a program opens files.
type User struct {
	// Name is "" if only the group is known.
	Name string
	syscall.Credential
}

// LookupUser returns a user, given by name or ID, with the groups that the system gives it, or nil if there is none.
func LookupUser(name string) *User {
	lookup := user.Lookup
	isID := len(parseIDs(name)) == 1
	if isID {
		lookup = user.LookupId
	}
	account, err := lookup(name)
	if err != nil {
		return nil
	}
	groups, _ := account.GroupIds() // with none, only the main group counts
	ids := parseIDs(account.Uid, account.Gid)
	return &User{account.Username, syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: parseIDs(groups...)}}
}

// parseIDs returns those of the words that are user or group IDs.
func parseIDs(words ...string) (ids []uint32) {
	for _, word := range words {
		if id, err := strconv.ParseUint(word, 10, 32); err == nil {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

// IsIn reports whether the user is in a group.
func (u *User) IsIn(gid int) bool {
	return int(u.Gid) == gid || slices.ContainsFunc(u.Groups, func(g uint32) bool { return int(g) == gid })
}

// GroupName returns the name of the user's main group, or else its ID.
func (u *User) GroupName() string {
	id := strconv.Itoa(int(u.Gid))
	if group, err := user.LookupGroupId(id); err == nil {
		return group.Name
	}
	return id
}

// usualNames returns the names under which a checker's packages install its unit and its account.
// HAProxy has none here, because it reads its certificate as root.
func usualNames(kind render.Kind) []string {
	switch kind {
	case render.Prometheus:
		return []string{"prometheus"}
	case render.Blackbox:
		return []string{"prometheus-blackbox-exporter", "blackbox_exporter", "blackbox-exporter", "prometheus"}
	}
	return nil
}

// observeUsers finds out as which user each checker runs. Under another supervisor, our programs' users are unknown.
func (h Host) observeUsers(ctx context.Context, s Spec, f *Facts) {
	f.Packaged = h.usesPackagedUnits(s, f.Have)
	f.Users = map[render.Kind]*User{}
	f.Groups = map[render.Kind]string{}
	if os.Geteuid() != 0 || s.Goal.takesDown() { // only root can give a key to another user's group
		return
	}
	for _, kind := range render.Kinds() {
		found := h.usualUser(ctx, s, kind)
		if found != nil && found.Uid != 0 {
			f.Groups[kind] = found.GroupName()
		}
		runsAsOurUnit := f.Packaged && (s.Goal.SetsUp() || f.Have.Units[unitOf(kind)].Enabled)
		if kind.Daemon() == nil || runsAsOurUnit {
			f.Users[kind] = found
		}
	}
}

// usesPackagedUnits reports whether the packaged units run the programs, or will after this command.
func (h Host) usesPackagedUnits(s Spec, have State) bool {
	switch {
	case s.ManagesUnits:
		return true
	case s.Goal == Provision: // the operator is told to start the units, if the package is installed
		return h.Systemd.Installed && s.IsUnitConfig && LookupUser(ProbeAccount) != nil
	}
	return s.Goal == Inspect && len(have.Units) > 0
}

// usualUser returns the user as which a checker's package runs it, or nil if that is unknown.
func (h Host) usualUser(ctx context.Context, s Spec, kind render.Kind) *User {
	switch {
	case kind.Daemon() != nil:
		return LookupUser(ProbeAccount)
	case s.Stored.Has(kind) || slices.Contains(s.Kinds, kind):
		return h.userOf(ctx, usualNames(kind))
	}
	return nil
}

// userOf finds the first of the names that is a unit or an account, and returns its user. It returns nil if none is.
func (h Host) userOf(ctx context.Context, names []string) *User {
	for _, name := range names {
		unit := Unit(name + ".service")
		if h.Systemd.HasUnit(ctx, unit) {
			return h.userOfUnit(ctx, unit)
		}
		if found := LookupUser(name); found != nil {
			return found
		}
	}
	return nil
}

// userOfUnit returns a unit's user, with the groups that the unit adds. It returns nil if there is no such user.
func (h Host) userOfUnit(ctx context.Context, unit Unit) *User {
	found := LookupUser(cmp.Or(h.Systemd.Property(ctx, unit, "User"), "root"))
	if found == nil {
		return nil
	}
	groups := h.Systemd.Property(ctx, unit, "Group") + " " + h.Systemd.Property(ctx, unit, "SupplementaryGroups")
	for name := range strings.FieldsSeq(groups) {
		if id, err := atomicfile.LookupGroup(name); err == nil {
			found.Groups = append(found.Groups, parseIDs(strconv.Itoa(id))...)
		}
	}
	return found
}
