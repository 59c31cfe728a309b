package revocation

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
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// MaxCRLSize limits a file or a download. That is room for about 250,000 entries in PEM.
	MaxCRLSize readfile.Limit = 16 << 20
	// maxCRLsInFile limits the CRLs in one file.
	maxCRLsInFile = 16
	// maxPartSize limits a CRL's name, its extensions and each entry, which take far more memory once decoded.
	maxPartSize = 64 << 10
	// maxNumberBits limits a CRL's number. RFC 5280 allows 160.
	maxNumberBits = 256
)

// The extensions of a CRL and of its entries, from RFC 5280.
const (
	issuerAltName     = "2.5.29.18"
	crlNumber         = "2.5.29.20"
	reasonCode        = "2.5.29.21"
	invalidityDate    = "2.5.29.24"
	deltaIndicator    = "2.5.29.27"
	distributionPoint = "2.5.29.28"
	certificateIssuer = "2.5.29.29"
	authorityKeyID    = "2.5.29.35"
)

// ErrUnknownSigner is wrapped by the error for a CRL that no known CA has signed.
var ErrUnknownSigner = errors.New("the CRL is not signed by a known CA")

// A CRL is a certificate revocation list whose signature has been verified.
type CRL struct {
	Signer *x509.Certificate
	Edition
	// Serials are the serials that the CRL revokes, in the CRL's order.
	Serials []Serial

	// rawEntries is the DER of the entries, one after the other.
	rawEntries []byte
	// unsupported, if set, names an extension that could change what an entry means.
	unsupported error
}

// An Edition is the number and the dates of a CRL, which order it among the CRLs of its CA.
// An older edition's entries are stored like any others.
type Edition struct {
	// Number is nil if the CRL has none.
	Number *big.Int `json:"number,omitempty"`
	// Base is set in a delta CRL. It is the number of the full CRL whose entries the delta leaves out.
	Base       *big.Int  `json:"base,omitempty"`
	ThisUpdate time.Time `json:"this_update"`
	// NextUpdate is zero if the CRL names no date for its successor.
	NextUpdate time.Time `json:"next_update,omitzero"`
}

// IsDelta reports whether the CRL lists only what has changed since a full one.
func (e Edition) IsDelta() bool { return e.Base != nil }

// Compare is positive if e is newer than other, by number and then by date.
func (e Edition) Compare(other Edition) int {
	byNumber := 0
	if e.Number != nil && other.Number != nil {
		byNumber = e.Number.Cmp(other.Number)
	}
	return cmp.Or(byNumber, e.ThisUpdate.Compare(other.ThisUpdate))
}

// String returns words such as "CRL number 3 of 2030-01-31T12:00:00Z".
func (e Edition) String() string {
	words := "CRL"
	if e.IsDelta() {
		words = "delta CRL"
	}
	if e.Number != nil {
		words += " number " + e.Number.String()
	}
	return words + " of " + e.ThisUpdate.UTC().Format(time.RFC3339)
}

// SplitCRLs returns each CRL in a PEM or DER file, as DER. There
// must be at least one. If some of the file cannot be read, it may return the rest with its error.
func SplitCRLs(data []byte) (lists [][]byte, err error) {
	for _, b := range pemfile.Blocks(data) {
		isDER := b.Line == 0
		if b.Err != nil {
			return nil, errors.New("the CRL is cut off or damaged")
		}
		if isDER || b.Type == pemfile.TypeCRL {
			lists = append(lists, b.Bytes)
		}
	}
	if len(lists) == 0 {
		return nil, errors.New("it holds no CRL in PEM or DER form")
	}
	if len(lists) > maxCRLsInFile {
		return nil, fmt.Errorf("it holds %d CRLs, and the limit is %d", len(lists), maxCRLsInFile)
	}
	isPEM := !bytes.HasPrefix(data, lists[0])
	if isPEM && hasAnotherEncoding(data) {
		return lists, errors.New("it joins files of different encodings, so a CRL may be unread; " +
			"save them all as PEM in UTF-8")
	}
	return lists, nil
}

// hasAnotherEncoding reports whether PEM in ASCII is joined to UTF-16 or DER, which contain zero
// bytes. The PEM reader would skip the other part as text between the blocks.
func hasAnotherEncoding(data []byte) bool {
	hasPEM := bytes.Contains(data, []byte("-----BEGIN "))
	hasZeroByte := bytes.IndexByte(bytes.TrimRight(data, "\x00"), 0) >= 0
	return hasPEM && hasZeroByte
}

// VerifyCRL parses a CRL that one of signers has signed, and that has no extension that we do not support.
func VerifyCRL(der []byte, signers []*x509.Certificate) (*CRL, error) {
	list, err := parseCRL(der, signers)
	if err != nil {
		return nil, err
	}
	if list.unsupported != nil {
		return nil, list.unsupported
	}
	return list, nil
}

// envelope is a CRL as RFC 5280 defines it, with the parts that may be large left as they are.
// crypto/x509 would decode them all before any signature is checked, and cannot read version 1, which OpenSSL writes.
type envelope struct {
	Signed struct {
		Raw        asn1.RawContent
		Version    int `asn1:"optional"`
		Algorithm  asn1.RawValue
		Issuer     asn1.RawValue
		ThisUpdate time.Time
		NextUpdate time.Time                     `asn1:"optional"`
		Entries    struct{ Raw asn1.RawContent } `asn1:"optional"`
		Extensions asn1.RawValue                 `asn1:"optional,explicit,tag:0"`
	}
	Algorithm asn1.RawValue
	Signature asn1.BitString
}

var errDamaged = errors.New("it is not a CRL, or is damaged")

// decodePart decodes one part of an envelope.
func decodePart[T any](der []byte) (part T, err error) {
	if len(der) > maxPartSize {
		return part, fmt.Errorf("a part of the CRL is over the limit of %s", readfile.Limit(maxPartSize))
	}
	if rest, err := asn1.Unmarshal(der, &part); err != nil || len(rest) > 0 {
		return part, errDamaged
	}
	return part, nil
}

// parseCRL checks the signature before it reads the entries, so that a large forgery costs little.
func parseCRL(der []byte, signers []*x509.Certificate) (*CRL, error) {
	var e envelope
	if rest, err := asn1.Unmarshal(der, &e); err != nil || len(rest) > 0 {
		return nil, errDamaged
	}
	signer, err := e.findSigner(signers)
	if err != nil {
		return nil, err
	}
	var extensions []pkix.Extension
	if der := e.Signed.Extensions.Bytes; der != nil {
		extensions, err = decodePart[[]pkix.Extension](der)
		if err != nil {
			return nil, err
		}
	}
	var entries asn1.RawValue
	_, _ = asn1.Unmarshal(e.Signed.Entries.Raw, &entries) // it fails only if there are none
	list := &CRL{
		Signer: signer,
		Edition: Edition{
			Number:     numberIn(extensions, crlNumber),
			Base:       numberIn(extensions, deltaIndicator),
			ThisUpdate: e.Signed.ThisUpdate,
			NextUpdate: e.Signed.NextUpdate,
		},
		rawEntries:  entries.Bytes,
		unsupported: checkExtensions(extensions),
	}
	if err := list.eachEntry(list.addEntry); err != nil {
		return nil, err
	}
	return list, nil
}

// eachEntry decodes the entries one at a time.
func (l *CRL) eachEntry(visit func(pkix.RevokedCertificate)) (err error) {
	for rest := l.rawEntries; len(rest) > 0; {
		var raw asn1.RawValue
		rest, err = asn1.Unmarshal(rest, &raw)
		if err != nil {
			return errDamaged
		}
		entry, err := decodePart[pkix.RevokedCertificate](raw.FullBytes)
		if err != nil {
			return err
		}
		visit(entry)
	}
	return nil
}

func (l *CRL) addEntry(entry pkix.RevokedCertificate) {
	l.unsupported = cmp.Or(l.unsupported, checkExtensions(entry.Extensions))
	isNegative := entry.SerialNumber.Sign() < 0 // Go refuses such a certificate in any case
	if !isRelease(entry) && !isNegative {
		l.Serials = append(l.Serials, storedSerial(entry.SerialNumber))
	}
}

// isRelease reports whether an entry says that a certificate is no longer on hold.
func isRelease(entry pkix.RevokedCertificate) bool {
	removeFromCRL := []byte{asn1.TagEnum, 1, 8} // the DER of reason code 8
	return bytes.Equal(valueOf(entry.Extensions, reasonCode), removeFromCRL)
}

// findSigner returns the CA under whose key a CRL verifies. Only the key counts, since tools such as cfssl encode
// and order the issuer's name in their own way. The common name only spares us trying every key.
//
//nolint:staticcheck // only the deprecated CheckCRLSignature takes a CRL whose entries are not decoded
func (e *envelope) findSigner(signers []*x509.Certificate) (*x509.Certificate, error) {
	algorithm, algorithmErr := decodePart[pkix.AlgorithmIdentifier](e.Algorithm.FullBytes)
	name, nameErr := decodePart[pkix.RDNSequence](e.Signed.Issuer.FullBytes)
	if err := cmp.Or(algorithmErr, nameErr); err != nil {
		return nil, err
	}
	list := &pkix.CertificateList{SignatureAlgorithm: algorithm, SignatureValue: e.Signature}
	list.TBSCertList.Raw = e.Signed.Raw
	var issuer pkix.Name
	issuer.FillFromRDNSequence(&name)
	for _, ca := range signers {
		if !pemfile.IsCA(ca) || !sameWords(ca.Subject.CommonName, issuer.CommonName) {
			continue
		}
		err := ca.CheckCRLSignature(list)
		_, isInsecure := errors.AsType[x509.InsecureAlgorithmError](err)
		if err == nil {
			return ca, nil
		}
		if isInsecure || errors.Is(err, x509.ErrUnsupportedAlgorithm) {
			return nil, fmt.Errorf("the CRL is signed with %s, which healthcert cannot verify; "+
				"have the CA use plain RSA or ECDSA, with SHA-256, SHA-384 or SHA-512", algorithmName(algorithm.Algorithm))
		}
	}
	return nil, fmt.Errorf("%w: it claims to be from %.200q", ErrUnknownSigner, issuer.CommonName)
}

// sameWords reports whether two names differ in nothing but case and white space.
func sameWords(a, b string) bool {
	return slices.EqualFunc(strings.Fields(a), strings.Fields(b), strings.EqualFold)
}

// algorithmName names a signature algorithm that OpenSSL can use and Go cannot.
func algorithmName(id asn1.ObjectIdentifier) string {
	name := map[string]string{
		"1.2.840.113549.1.1.4":    "md5WithRSAEncryption",
		"1.2.840.113549.1.1.10":   "rsassaPss, but without rsa_pss_saltlen:digest",
		"1.2.840.113549.1.1.14":   "sha224WithRSAEncryption",
		"1.2.840.10045.4.3.1":     "ecdsa-with-SHA224",
		"2.16.840.1.101.3.4.3.10": "ecdsa_with_SHA3-256",
		"2.16.840.1.101.3.4.3.11": "ecdsa_with_SHA3-384",
		"2.16.840.1.101.3.4.3.12": "ecdsa_with_SHA3-512",
		"2.16.840.1.101.3.4.3.14": "RSA-SHA3-256",
		"2.16.840.1.101.3.4.3.15": "RSA-SHA3-384",
		"2.16.840.1.101.3.4.3.16": "RSA-SHA3-512",
		"1.3.101.113":             "ED448",
	}[id.String()]
	return fmt.Sprintf("%s (%.60s)", cmp.Or(name, "an unknown algorithm"), id)
}

// checkExtensions refuses an extension that could change what an entry means.
func checkExtensions(extensions []pkix.Extension) error {
	for _, e := range extensions {
		switch id := e.Id.String(); id {
		case certificateIssuer:
			return errors.New("the CRL is indirect, with entries for other CAs; publish one for each CA")
		case issuerAltName, crlNumber, reasonCode, invalidityDate, deltaIndicator, distributionPoint, authorityKeyID:
			// These are safe to accept, even if they are critical.
		default:
			if e.Critical {
				return fmt.Errorf("the CRL has the critical extension %.60s, which healthcert does not know; "+
					"have the CA leave it out", id)
			}
		}
	}
	return nil
}

// numberIn returns the integer in an extension, or nil if that is missing, damaged or too long.
func numberIn(extensions []pkix.Extension, id string) (number *big.Int) {
	if _, err := asn1.Unmarshal(valueOf(extensions, id), &number); err != nil || number.BitLen() > maxNumberBits {
		return nil
	}
	return number
}

func valueOf(extensions []pkix.Extension, id string) []byte {
	for _, e := range extensions {
		if e.Id.String() == id {
			return e.Value
		}
	}
	return nil
}
