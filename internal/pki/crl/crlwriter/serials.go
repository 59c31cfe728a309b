package crlwriter

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// SerialsIn returns the serials to put on the CRL of ca for a file of certificates: those
// that ca has signed. For an identity's cert.pem, that is the delegate above the identity.
func SerialsIn(certFile string, ca *x509.Certificate) (serials []revocation.Serial, err error) {
	certs, err := pemfile.Certificates(certFile)
	if err != nil {
		return nil, err
	}
	holdsIdentity := slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return !cert.IsCA })
	for _, cert := range certs {
		switch serial := revocation.SerialOf(cert); {
		case cert.Equal(ca) || cert.CheckSignatureFrom(ca) != nil:
		case !cert.IsCA && !slices.ContainsFunc(cert.UnknownExtKeyUsage, policy.OID().Equal):
			return nil, fmt.Errorf("%s holds %q, which is neither a delegate nor an identity; only gates read this CRL, so Nomad would still accept it", certFile, cert.Subject.CommonName)
		case cert.IsCA && holdsIdentity && !servesOneNode(cert):
			return nil, fmt.Errorf("%s is an identity from a CA that signs for many nodes, as Vault's and step-ca's do; revoke it at that CA, or all of those nodes with --serial %s", certFile, serial)
		default:
			serials = append(serials, serial)
		}
	}
	if len(serials) == 0 {
		return nil, fmt.Errorf("%s holds no certificate that the CA %q has signed, so its CRL could not revoke one; name the delegate's cert.pem", certFile, ca.Subject.CommonName)
	}
	return serials, nil
}

func servesOneNode(ca *x509.Certificate) bool {
	return len(ca.PermittedURIDomains) == 1 && !strings.HasPrefix(ca.PermittedURIDomains[0], ".")
}
