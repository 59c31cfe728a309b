package look

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// tcpListen is the state of a listening socket in /proc/net/tcp.
const tcpListen = 0x0a

// A process is a running program. Only Linux shows them, and only to root does it show all.
type process struct {
	procfs.Proc
	name string
}

// findProcesses returns the processes that match.
func findProcesses(matches func(process) bool) (found []process) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if name, err := proc.Comm(); err == nil && matches(process{proc, name}) {
			found = append(found, process{proc, name})
		}
	}
	return found
}

// listenersAt returns the processes that listen at an address, or at one that overlaps it.
func listenersAt(address network.Address) []process {
	inodes := socketsAt(address)
	return findProcesses(func(p process) bool {
		files, _ := p.FileDescriptorTargets()
		return slices.ContainsFunc(inodes, func(inode uint64) bool { return slices.Contains(files, fmt.Sprintf("socket:[%d]", inode)) })
	})
}

// socketsAt returns the inodes of the sockets for listenersAt.
func socketsAt(address network.Address) (inodes []uint64) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	if sockets, err := proc.NetUNIX(); address.IsSocket() && err == nil {
		for _, s := range sockets.Rows {
			if s.Path == address.Addr {
				inodes = append(inodes, s.Inode)
			}
		}
		return inodes
	}
	want, err := net.ResolveTCPAddr("tcp", address.Addr)
	if err != nil {
		return nil
	}
	v4, _ := proc.NetTCP()
	v6, _ := proc.NetTCP6()
	for _, s := range slices.Concat(v4, v6) {
		overlaps := want.IP == nil || want.IP.IsUnspecified() || s.LocalAddr.IsUnspecified() || s.LocalAddr.Equal(want.IP)
		if s.St == tcpListen && s.LocalPort == uint64(want.Port) && overlaps { //nolint:gosec // a port is not negative
			inodes = append(inodes, s.Inode)
		}
	}
	return inodes
}

// user returns the user and groups with which the process opens files, or nil if it has ended.
func (p process) user() *User {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	fields := parseFields(status, ":")
	// These lines have the real, effective, saved and file system IDs.
	uids, gids := parseIDs(fields["Uid"]...), parseIDs(fields["Gid"]...)
	if len(uids) != 4 || len(gids) != 4 {
		return nil
	}
	u := &User{fmt.Sprint(uids[3]), syscall.Credential{Uid: uids[3], Gid: gids[3], Groups: parseIDs(fields["Groups"]...)}}
	if account, err := user.LookupId(u.Name); err == nil {
		u.Name = account.Username
	}
	return u
}

// parseFields reads lines of a name, a separator and some words.
func parseFields(text []byte, separator string) map[string][]string {
	fields := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		name, words, _ := strings.Cut(line, separator)
		fields[name] = strings.Fields(words)
	}
	return fields
}

// FindConsulUser returns the user of the Consul that reads configDir or answers at address. If that
// is not running, it returns the user of consul.service, or else the account "consul", or else nil.
func FindConsulUser(ctx context.Context, configDir, address string) *User {
	running := findProcesses(func(p process) bool {
		args, _ := p.CmdLine()
		return p.name == "consul" && slices.Contains(args, "agent") && slices.ContainsFunc(args, func(arg string) bool {
			return filepath.Clean(arg[strings.Index(arg, "=")+1:]) == filepath.Clean(configDir)
		})
	})
	if at, err := network.ParseAddress(strings.TrimPrefix(strings.TrimPrefix(address, "http://"), "https://")); err == nil && len(running) == 0 {
		running = listenersAt(at)
	}
	for _, p := range running {
		if u := p.user(); u != nil && p.name == "consul" {
			return u
		}
	}
	out := systemd.Local().Properties(ctx, systemd.Consul, "LoadState", "User", "Group", "SupplementaryGroups")
	unit, name := parseFields(out, "="), "consul"
	if slices.Contains(unit["LoadState"], "loaded") {
		name = cmp.Or(strings.Join(unit["User"], ""), "root")
	}
	u, err := LookupUser(name)
	if err != nil {
		return nil
	}
	for _, name := range slices.Concat(unit["Group"], unit["SupplementaryGroups"]) {
		if id, err := group.Lookup(name); err == nil {
			u.Groups = append(u.Groups, uint32(id)) //nolint:gosec // a group ID fits
		}
	}
	return u
}
