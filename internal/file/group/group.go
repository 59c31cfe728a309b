// Package group finds the group that a file is to be shared with.
package group

import (
	"fmt"
	"os/user"
	"strconv"
)

// None leaves a file in its writer's own group.
const None = -1

// Lookup returns the ID of a group given by name or number, and None for "".
func Lookup(name string) (int, error) {
	if name == "" {
		return None, nil
	}
	if id, err := strconv.Atoi(name); err == nil && id >= 0 {
		return id, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return None, fmt.Errorf("group %q is not in /etc/group; create it, or give its number", name)
	}
	return strconv.Atoi(group.Gid)
}
