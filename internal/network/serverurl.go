package network

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// CheckServerURL accepts a server's address in one of the schemes. Its error does not
// repeat the address, which may hold a password.
func CheckServerURL(address string, schemes ...string) error {
	u, err := url.Parse(address)
	switch {
	case err != nil || !slices.Contains(schemes, u.Scheme):
		return fmt.Errorf("it must be a URL that starts with %s://", strings.Join(schemes, ":// or "))
	case u.User != nil || strings.ContainsAny(address, "?#"):
		return errors.New("it may hold no user, password, query or fragment")
	case u.Scheme == "unix" && (u.Host != "" || u.Path == ""):
		return errors.New("it needs an absolute path, as in unix:///run/vault.sock")
	case u.Scheme != "unix" && u.Hostname() == "":
		return errors.New("it names no host")
	}
	return nil
}
