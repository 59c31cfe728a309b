// Command importer imports step-ca's server and client beside every public package of healthcert.
package main

import (
	_ "github.com/smallstep/certificates/api"
	_ "github.com/smallstep/certificates/authority"
	_ "github.com/smallstep/certificates/ca"

	_ "github.com/healthcert/healthcert/guard"
	_ "github.com/healthcert/healthcert/guard/grpcguard"
	_ "github.com/healthcert/healthcert/issuer"
	_ "github.com/healthcert/healthcert/issuer/local"
	_ "github.com/healthcert/healthcert/issuer/stepca"
	_ "github.com/healthcert/healthcert/issuer/vault"
	_ "github.com/healthcert/healthcert/policy"
	_ "github.com/healthcert/healthcert/renew"
)

func main() {}
