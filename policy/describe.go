package policy

// This file words the parts of a certificate for error messages.

import (
	"crypto/x509"
	"fmt"
	"strings"
	"time"
)

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func keyUsageNames(usage x509.KeyUsage) string {
	var names []string
	for bit := x509.KeyUsageDigitalSignature; bit <= x509.KeyUsageDecipherOnly; bit <<= 1 {
		if usage&bit != 0 {
			names = append(names, bit.String())
		}
	}
	return joinOrNone(names)
}

func extKeyUsageNames(cert *x509.Certificate) string {
	var names []string
	for _, usage := range cert.ExtKeyUsage {
		names = append(names, usage.String())
	}
	for _, oid := range cert.UnknownExtKeyUsage {
		if oid.Equal(OID()) {
			names = append(names, "the healthcert OID")
		} else {
			names = append(names, oid.String())
		}
	}
	return joinOrNone(names)
}

// describeNames lists a certificate's alternative names. total also counts the kinds that crypto/x509 drops.
func describeNames(cert *x509.Certificate, total int) string {
	var names []string
	for _, uri := range cert.URIs {
		names = append(names, fmt.Sprintf("URI %q", uri))
	}
	for _, name := range cert.DNSNames {
		names = append(names, fmt.Sprintf("DNS name %q", name))
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, "IP address "+ip.String())
	}
	for _, address := range cert.EmailAddresses {
		names = append(names, fmt.Sprintf("email address %q", address))
	}
	if others := total - len(names); others > 0 {
		names = append(names, fmt.Sprintf("%d of another kind", others))
	}
	return joinOrNone(names)
}

func joinOrNone(items []string) string {
	if len(items) == 0 {
		return "none"
	}
	return strings.Join(items, " and ")
}
