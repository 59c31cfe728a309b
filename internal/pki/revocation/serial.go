package revocation

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"
)

// ErrRevoked is wrapped by the error for a chain with a listed certificate.
var ErrRevoked = errors.New("certificate is revoked")

// A Serial is a serial number in lower-case hex, two digits a byte.
type Serial string

// SerialOf returns a certificate's serial.
func SerialOf(cert *x509.Certificate) Serial { return fromInt(cert.SerialNumber) }

func fromInt(n *big.Int) Serial { return padded(n.Text(16)) }

// padded puts a zero before an odd number of hex digits.
func padded(digits string) Serial {
	if len(digits)%2 == 1 {
		digits = "0" + digits
	}
	return Serial(digits)
}

const (
	// maxSerialDigits limits a serial in hex. RFC 5280 allows 40.
	maxSerialDigits = 64
	maxSerialBits   = 4 * maxSerialDigits
)

// storedSerial is the form in which the store keeps a number. A number over the limit is kept as its digest.
func storedSerial(n *big.Int) Serial {
	if n.BitLen() > maxSerialBits {
		return Serial(fmt.Sprintf("%x", sha256.Sum256(n.Bytes())))
	}
	return fromInt(n)
}

// isSerial reports whether text is digits in lower-case hex, and not too many.
func isSerial(text string) bool {
	return text != "" && len(text) <= maxSerialDigits && strings.Trim(text, "0123456789abcdef") == ""
}

// ParseSerial reads hex as openssl and Vault print it, with or without separators.
func ParseSerial(s string) (Serial, error) {
	digits := strings.ToLower(strings.TrimSpace(s))
	digits = strings.TrimPrefix(digits, "serial=")
	digits = strings.TrimPrefix(digits, "0x")
	isNegative := strings.HasPrefix(digits, "-") // anywhere else, "-" is a separator
	digits = strings.ReplaceAll(digits, ":", "")
	digits = strings.ReplaceAll(digits, "-", "")
	if isNegative || !isSerial(digits) {
		return "", fmt.Errorf(`%.80q is not a serial number; give it in hex, as "healthcert status" prints it`, s)
	}
	return padded(cmp.Or(strings.TrimLeft(digits, "0"), "0")), nil
}

// UnmarshalText is ParseSerial, for JSON.
func (s *Serial) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSerial(string(text))
	return err
}

// maxCollidingBits is the size up to which two CAs may have given out the same serial, as "openssl ca" counts from 1.
// A longer serial is random, and names one certificate whoever signed it.
const maxCollidingBits = 64

// IsShort reports whether only the CRL of a certificate's own CA can revoke the serial.
func (s Serial) IsShort() bool { return isShort(s.Int()) }

func isShort(serial *big.Int) bool { return serial.BitLen() <= maxCollidingBits }

// Int returns the serial as a number.
func (s Serial) Int() *big.Int {
	n, _ := new(big.Int).SetString(string(s), 16)
	return n
}

// An Entry is what the deny list keeps of a certificate.
type Entry struct {
	Serial Serial `json:"serial"`
	// Expires is zero if unknown, and the entry then stays for good.
	Expires time.Time `json:"expires"`
}

// EntryOf returns a certificate's entry.
func EntryOf(cert *x509.Certificate) Entry { return Entry{SerialOf(cert), cert.NotAfter} }
