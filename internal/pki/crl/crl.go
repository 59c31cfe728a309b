// Package crl reads X.509 certificate revocation lists (CRLs), and the copies of them
// that a node stores. The gate links it. Fetching and writing are in other packages.
package crl

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// MaxSize limits a file or a download. That is room for about 250,000 entries.
	MaxSize readfile.Limit = 16 << 20
	// maxLists limits the CRLs in one file.
	maxLists = 16
)

// ErrUnknownSigner is wrapped by the error for a CRL that no known CA has signed.
var ErrUnknownSigner = errors.New("the CRL is not signed by a known CA")

// A List is a CRL whose signature has been verified.
type List struct {
	// Raw is the CRL in DER.
	Raw    []byte
	Signer *x509.Certificate
	Edition
	Entries []pkix.RevokedCertificate
}

// An Edition says where a CRL stands among those of its CA.
type Edition struct {
	// Number is nil if the CRL has none.
	Number *big.Int
	// NextUpdate is zero if the CRL names no date for its successor.
	ThisUpdate, NextUpdate time.Time
}

// Compare is positive if e is newer than other, by number and then by date.
func (e Edition) Compare(other Edition) int {
	byNumber := 0
	if e.Number != nil && other.Number != nil {
		byNumber = e.Number.Cmp(other.Number)
	}
	return cmp.Or(byNumber, e.ThisUpdate.Compare(other.ThisUpdate))
}

// Split returns each CRL in a PEM or DER file, as DER. There must be at least one.
func Split(data []byte) (lists [][]byte, err error) {
	for _, b := range pemfile.Blocks(data) {
		if b.Err != nil {
			return nil, errors.New("the CRL is cut off or damaged")
		} else if isDER := b.Line == 0; isDER || b.Type == pemfile.TypeCRL {
			lists = append(lists, b.Bytes)
		}
	}
	if len(lists) == 0 {
		return nil, errors.New("it holds no CRL in PEM or DER form")
	} else if len(lists) > maxLists {
		return nil, fmt.Errorf("it holds %d CRLs, and the limit is %d", len(lists), maxLists)
	}
	return lists, nil
}

// Verify parses a CRL that one of signers has signed. It checks the signature
// before it reads the entries, so that a large forgery costs little. It uses crypto/x509's
// deprecated types, because their successor can do neither that nor read version 1, which OpenSSL writes.
//
//nolint:staticcheck // see above
func Verify(der []byte, signers []*x509.Certificate) (*List, error) {
	var envelope struct {
		Signed struct {
			Raw       asn1.RawContent
			Version   int `asn1:"optional"`
			Algorithm pkix.AlgorithmIdentifier
			Issuer    asn1.RawValue
		}
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}
	if rest, err := asn1.Unmarshal(der, &envelope); err != nil || len(rest) > 0 {
		return nil, errors.New("it is not a CRL, or is damaged")
	}
	unread := &pkix.CertificateList{SignatureAlgorithm: envelope.Algorithm, SignatureValue: envelope.Signature}
	unread.TBSCertList.Raw = envelope.Signed.Raw
	i := slices.IndexFunc(signers, func(ca *x509.Certificate) bool {
		return pemfile.IsCA(ca) && bytes.Equal(ca.RawSubject, envelope.Signed.Issuer.FullBytes) &&
			ca.CheckCRLSignature(unread) == nil
	})
	if i < 0 {
		var issuer pkix.RDNSequence
		_, _ = asn1.Unmarshal(envelope.Signed.Issuer.FullBytes, &issuer) // it only goes into the message
		return nil, fmt.Errorf("%w: it claims to be from %.200q", ErrUnknownSigner, issuer)
	}
	var signed pkix.TBSCertificateList
	if _, err := asn1.Unmarshal(envelope.Signed.Raw, &signed); err != nil {
		return nil, fmt.Errorf("the CRL is damaged: %w", err)
	}
	l := &List{der, signers[i], Edition{ThisUpdate: signed.ThisUpdate, NextUpdate: signed.NextUpdate}, signed.RevokedCertificates}
	if number := findExtension(signed.Extensions, oidNumber()); number != nil {
		if _, err := asn1.Unmarshal(number, &l.Number); err != nil {
			return nil, fmt.Errorf("the CRL's number is damaged: %w", err)
		}
	}
	if slices.ContainsFunc(l.Entries, namesAnotherCA) {
		return nil, errors.New("the CRL is indirect, with entries for other CAs; publish one for each CA")
	}
	return l, nil
}

// serials returns the revoked serials, in hex.
func (l *List) serials() map[string]struct{} {
	// A delta CRL uses this reason to say that a certificate is no longer on hold.
	removeFromCRL := []byte{asn1.TagEnum, 1, 8}
	serials := make(map[string]struct{}, len(l.Entries))
	for _, entry := range l.Entries {
		if !bytes.Equal(findExtension(entry.Extensions, oidReason()), removeFromCRL) {
			serials[entry.SerialNumber.Text(16)] = struct{}{}
		}
	}
	return serials
}

func namesAnotherCA(entry pkix.RevokedCertificate) bool {
	return findExtension(entry.Extensions, oidCertificateIssuer()) != nil
}

func oidNumber() asn1.ObjectIdentifier            { return asn1.ObjectIdentifier{2, 5, 29, 20} }
func oidReason() asn1.ObjectIdentifier            { return asn1.ObjectIdentifier{2, 5, 29, 21} }
func oidCertificateIssuer() asn1.ObjectIdentifier { return asn1.ObjectIdentifier{2, 5, 29, 29} }

func findExtension(extensions []pkix.Extension, id asn1.ObjectIdentifier) []byte {
	if i := slices.IndexFunc(extensions, func(e pkix.Extension) bool { return e.Id.Equal(id) }); i >= 0 {
		return extensions[i].Value
	}
	return nil
}
