package jwks

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

const (
	// FirstOpenPort is the lowest port on which Linux lets any user listen, unless OpenPortsSetting names another.
	FirstOpenPort = 1024
	// OpenPortsSetting is a sysctl of each network namespace. In most containers it is 0.
	OpenPortsSetting = "net.ipv4.ip_unprivileged_port_start"

	// OnlySystemdProtects is the warning for an address that CheckPlain allows only because systemd holds it.
	OnlySystemdProtects = "once healthprobe-jwks.socket is stopped, any local user can take the key publisher's port " +
		"and log in as any job, since " + OpenPortsSetting + " does not protect it"

	danger = "could then log in as any job"
)

// CheckPlain returns an error if someone other than root could answer for the keys, were they served as plain
// HTTP at this address. A port that the program opens itself is free whenever the program is down.
func CheckPlain(address *net.TCPAddr, isHeldBySystemd bool) error {
	switch {
	case !address.IP.IsLoopback():
		return fmt.Errorf("%s is not a loopback address, so someone on the network can change plain HTTP there, and %s",
			address, danger)
	case address.Port == 0 || address.Port >= FirstOpenPort:
		return fmt.Errorf("any local user can take %s while the key publisher is down, and %s", address, danger)
	case isHeldBySystemd:
		return nil
	}
	firstOpen, err := readFirstOpenPort()
	if err != nil {
		return fmt.Errorf("cannot tell whether any local user can take %s, who %s: %w", address, danger, err)
	}
	return checkPrivileged(address, firstOpen)
}

func checkPrivileged(address *net.TCPAddr, firstOpen int) error {
	if address.Port >= firstOpen {
		return fmt.Errorf("%s is %d, so any local user can take %s while the key publisher is down, and %s",
			OpenPortsSetting, firstOpen, address, danger)
	}
	return nil
}

func readFirstOpenPort() (int, error) {
	text, err := os.ReadFile("/proc/sys/" + strings.ReplaceAll(OpenPortsSetting, ".", "/"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
