package main

import (
	"github.com/smallstep/certificates/ca"

	"github.com/healthcert/healthcert/cmd/healthcert/internal/stepenv"
)

// init keeps the settings of the "step" command from affecting healthcert. It is
// here and not in issuer/stepca, because it applies to the whole process.
func init() {
	stepenv.Restore()
	ca.DisableIdentity = true // or each new client would read $STEPPATH
}
