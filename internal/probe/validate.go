package probe

import (
	"errors"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
)

var errGateCredentials = errors.New("a gate needs --identity DIR, or --ca-file, --cert-file and --key-file")

func (c *Checker) lacksGateCredentials() bool {
	return c.Target.IsGate() && (c.Credentials.CAFile == "" || c.Credentials.CertFile == "")
}

// Validate refuses settings that cannot work or would be ignored. Its errors
// name healthprobe's flags.
func (c *Checker) Validate() error {
	switch gate := c.Target.IsGate(); {
	case c.Timeout <= 0:
		return errors.New("--timeout must be above zero")
	case (c.Credentials.CertFile == "") != (c.Credentials.KeyFile == ""):
		return errors.New("--cert-file and --key-file go together")
	case c.lacksGateCredentials():
		return errGateCredentials
	case c.Fallback != "" && !network.IsRemote(c.Fallback):
		return fmt.Errorf("--fallback %q is not HOST:PORT", c.Fallback)
	case strings.ContainsFunc(c.ServerName, isBlankOrControl):
		return fmt.Errorf("--server-name %q is not a host name", c.ServerName)
	case c.Service != "" && c.Target.scheme != grpcScheme:
		return errors.New("--service is for grpcs:// and grpc:// targets")
	case gate && c.SkipVerify:
		return errors.New("a gate is always verified; leave out --insecure-skip-verify")
	case gate && (len(c.Header) > 0 || c.HeaderFile != ""):
		return errors.New("a gate passes on no header; leave out --header and --header-file")
	case !c.Target.secure && (c.Credentials != Credentials{} || c.ServerName != "" || c.SkipVerify):
		return errors.New("the target is plaintext, so the TLS flags would do nothing; use https:// or grpcs://, or leave them out")
	}
	return nil
}
