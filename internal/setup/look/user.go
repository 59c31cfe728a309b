package look

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/group"
)

// Users are those who will run the programs. What a nil user can read is not checked,
// except that the look finds Consul's user by itself.
type Users struct {
	// Gate runs healthgate, and Probe the heartbeat or the relay.
	Gate, Probe, Consul *User
}

// A User is the user and the groups of a process.
type User struct {
	// Name is the user's name, or else its ID. It is "" if only the group is known.
	Name string
	syscall.Credential
}

// PackagedUsers returns the users of the packaged units.
func PackagedUsers() (Users, error) {
	gate, gateErr := LookupUser("healthgate")
	probe, probeErr := LookupUser("healthprobe")
	if err := cmp.Or(gateErr, probeErr); err != nil {
		return Users{}, fmt.Errorf(`%w; install the package, or run "systemd-sysusers"`, err)
	}
	return Users{Gate: gate, Probe: probe}, nil
}

// LookupUser returns a user, given by name or ID, with the groups that the system gives it.
func LookupUser(name string) (*User, error) {
	lookup := user.Lookup
	if len(parseIDs(name)) == 1 {
		lookup = user.LookupId
	}
	account, err := lookup(name)
	if err != nil {
		return nil, err
	}
	groups, err := account.GroupIds()
	ids := parseIDs(account.Uid, account.Gid)
	return &User{account.Username, syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: parseIDs(groups...)}}, err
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

func (u *User) isIn(gid int) bool {
	return int(u.Gid) == gid || slices.ContainsFunc(u.Groups, func(g uint32) bool { return int(g) == gid })
}

// groupName returns the name of the user's main group, or else its ID.
func (u *User) groupName() string {
	id := fmt.Sprint(u.Gid)
	if group, err := user.LookupGroupId(id); err == nil {
		return group.Name
	}
	return id
}

// aclName names the user in an entry of an access control list.
func (u *User) aclName() string {
	if u.Name == "" {
		return "g:" + u.groupName()
	}
	return "u:" + u.Name
}

// An access is a use of a file, by the letter that chmod and test have for it.
type access string

const (
	read access = "r"
	// execute is also the right to enter a directory.
	execute access = "x"
)

// may reports whether the user may use a file that exists. Root asks the kernel as that user,
// so that access control lists count. Anyone else goes by the file's owner, group and mode.
func (u *User) may(ctx context.Context, how access, path string, info fs.FileInfo) bool {
	if os.Geteuid() == 0 && u.Uid != 0 {
		test := exec.CommandContext(ctx, "/bin/sh", "-c", `test "$1" "$2"`, "sh", "-"+string(how), path)
		test.SysProcAttr, test.Env, test.Dir = &syscall.SysProcAttr{Credential: &u.Credential}, []string{}, "/"
		// It cannot start where this root may not change its user, as in some containers.
		if err := test.Run(); test.ProcessState != nil {
			return err == nil
		}
	}
	uid, gid := ownerOf(info)
	return u.mayByMode(how, uid, gid, info.Mode())
}

func (u *User) mayByMode(how access, uid, gid int, mode fs.FileMode) bool {
	bit := map[access]fs.FileMode{read: 0o4, execute: 0o1}[how]
	switch {
	case u.Uid == 0:
		return true
	case int(u.Uid) == uid:
		bit <<= 6
	case u.isIn(gid):
		bit <<= 3
	}
	return mode&bit != 0
}

// mayReadPlanned reports whether the user will be able to read a file once it is written.
func (u *User) mayReadPlanned(f File) bool {
	if f.Group == group.None {
		f.Group = os.Getegid()
	}
	return u.mayByMode(read, os.Geteuid(), f.Group, f.Mode)
}

func ownerOf(info fs.FileInfo) (uid, gid int) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid), int(stat.Gid)
	}
	return -1, group.None
}
