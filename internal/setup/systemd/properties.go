package systemd

import (
	"context"
	"os/exec"
	"strings"
)

// Properties returns some of a unit's properties, as lines of NAME=value. It returns nothing if systemd cannot be asked.
func (s Manager) Properties(ctx context.Context, unit Unit, names ...string) []byte {
	if !s.Running {
		return nil
	}
	out, _ := exec.CommandContext(ctx, "systemctl", "show", "--property="+strings.Join(names, ","), string(unit)).Output()
	return out
}
