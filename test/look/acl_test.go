package look_test

import (
	"encoding/binary"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/test/rig"
)

// allowByACL lets a user read a file, as "setfacl -m u:UID:r" does. Few machines have that program.
func allowByACL(t *testing.T, path string, uid uint32) {
	t.Helper()
	const version, owner, namedUser, group, mask, other, read = 2, 0x01, 0x02, 0x04, 0x10, 0x20, 4
	type entry struct {
		Tag, Permissions uint16
		ID               uint32
	}
	list, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian,
		[]entry{{owner, read, 0}, {namedUser, read, uid}, {group, read, 0}, {mask, read, 0}, {other, 0, 0}})
	rig.Must(t, err)
	if err = unix.Setxattr(path, "system.posix_acl_access", list, 0); errors.Is(err, unix.ENOTSUP) {
		t.Skip("this file system has no access control lists")
	}
	rig.Must(t, err)
}
