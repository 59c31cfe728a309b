package atomicfile

import (
	"fmt"
	"os/user"
	"strconv"
)

// NoGroup leaves a file in its writer's own group.
const NoGroup = -1

// LookupGroup returns the ID of a group given by name or number, and NoGroup for "".
func LookupGroup(name string) (int, error) {
	if name == "" {
		return NoGroup, nil
	}
	if id, err := strconv.Atoi(name); err == nil && id >= 0 {
		return id, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return NoGroup, fmt.Errorf("group %q is not in /etc/group; create it, or give its number", name)
	}
	return strconv.Atoi(group.Gid)
}
