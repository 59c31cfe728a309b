package trust

import (
	"encoding/asn1"
	"errors"
	"slices"
)

// A verdict is what a certificate's trust settings say about TLS servers.
type verdict int

const (
	trusted verdict = iota
	// forOtherUses adds no trust, and takes none away.
	forOtherUses
	// rejected overrules every other source.
	rejected
)

// readTrustSettings reads what follows a certificate in OpenSSL's trusted form, and decides as OpenSSL does.
func readTrustSettings(der []byte) (verdict, error) {
	if len(der) == 0 {
		return trusted, nil
	}
	var settings struct {
		Trust  []asn1.RawValue `asn1:"optional"`
		Reject []asn1.RawValue `asn1:"optional,tag:0"`
	}
	rest, err := asn1.Unmarshal(der, &settings)
	switch {
	case err != nil || len(rest) > 0:
		return rejected, errors.New("its trust settings cannot be read")
	case slices.ContainsFunc(settings.Reject, coversServers):
		return rejected, nil
	case settings.Trust != nil && !slices.ContainsFunc(settings.Trust, coversServers):
		return forOtherUses, nil
	}
	return trusted, nil
}

func coversServers(usage asn1.RawValue) bool {
	const serverAuth, anyUsage = "1.3.6.1.5.5.7.3.1", "2.5.29.37.0"
	oid := oidString(usage)
	return oid == serverAuth || oid == anyUsage
}
