// Package stepenv hides two environment variables from step-ca's client package
// while the program starts. That package's init function reads them, and panics
// if one is malformed, which would stop every healthcert command before main.
//
// Go initializes packages in the order of their import paths, as far as their
// imports allow. This one sorts before github.com/smallstep and imports only os,
// so it runs first. It must stay that way.
package stepenv

import "os"

var hidden = hide("STEP_TLS_TUNNEL", "STEP_CLIENT_ADDR")

// hide unsets the variables, and returns the values of those that were set.
func hide(names ...string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		if value, set := os.LookupEnv(name); set && os.Unsetenv(name) == nil {
			values[name] = value
		}
	}
	return values
}

// Restore sets the hidden variables again, so that hooks inherit them.
func Restore() {
	for name, value := range hidden {
		_ = os.Setenv(name, value) // cannot fail for a value that came from the environment
	}
}
