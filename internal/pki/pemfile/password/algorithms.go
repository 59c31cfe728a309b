package password

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"  //nolint:gosec // only to read what others have written
	"crypto/sha1" //nolint:gosec // the same
	"crypto/sha256"
	"crypto/sha512"
	"encoding/asn1"
	"hash"
)

const (
	oidPBES2  = "1.2.840.113549.1.5.13"
	oidPBKDF2 = "1.2.840.113549.1.5.12"
	oidScrypt = "1.3.6.1.4.1.11591.4.11"
)

// hashes are the ones that PBKDF2 may use, by the OID of their HMAC.
var hashes = map[string]func() hash.Hash{
	"":                    sha1.New, // the default
	"1.2.840.113549.2.7":  sha1.New,
	"1.2.840.113549.2.8":  sha256.New224,
	"1.2.840.113549.2.9":  sha256.New,
	"1.2.840.113549.2.10": sha512.New384,
	"1.2.840.113549.2.11": sha512.New,
	"1.2.840.113549.2.12": sha512.New512_224,
	"1.2.840.113549.2.13": sha512.New512_256,
}

type blockCipher struct {
	keySize int
	new     func(key []byte) (cipher.Block, error)
}

// ciphers are by the OID of their CBC mode.
var ciphers = map[string]blockCipher{
	"2.16.840.1.101.3.4.1.2":  {16, aes.NewCipher},
	"2.16.840.1.101.3.4.1.22": {24, aes.NewCipher},
	"2.16.840.1.101.3.4.1.42": {32, aes.NewCipher},
	"1.2.840.113549.3.7":      {24, des.NewTripleDESCipher},
	"1.3.14.3.2.7":            {8, des.NewCipher},
}

// otherNames are OpenSSL's names for the algorithms that it can write and this package does not read.
var otherNames = map[string]string{
	"1.2.840.113549.1.5.3":      "PBE-MD5-DES",
	"1.2.840.113549.1.5.6":      "PBE-MD5-RC2-64",
	"1.2.840.113549.1.5.10":     "PBE-SHA1-DES",
	"1.2.840.113549.1.5.11":     "PBE-SHA1-RC2-64",
	"1.2.840.113549.1.12.1.1":   "PBE-SHA1-RC4-128",
	"1.2.840.113549.1.12.1.2":   "PBE-SHA1-RC4-40",
	"1.2.840.113549.1.12.1.3":   "PBE-SHA1-3DES",
	"1.2.840.113549.1.12.1.4":   "PBE-SHA1-2DES",
	"1.2.840.113549.1.12.1.5":   "PBE-SHA1-RC2-128",
	"1.2.840.113549.1.12.1.6":   "PBE-SHA1-RC2-40",
	"1.2.840.113549.2.6":        "hmacWithMD5",
	"1.2.840.113549.3.2":        "RC2-CBC",
	"1.2.392.200011.61.1.1.1.2": "CAMELLIA-128-CBC",
	"1.2.392.200011.61.1.1.1.3": "CAMELLIA-192-CBC",
	"1.2.392.200011.61.1.1.1.4": "CAMELLIA-256-CBC",
	"1.2.410.200046.1.1.2":      "ARIA-128-CBC",
	"1.2.410.200046.1.1.7":      "ARIA-192-CBC",
	"1.2.410.200046.1.1.12":     "ARIA-256-CBC",
	"1.2.410.200004.1.4":        "SEED-CBC",
	"1.2.156.10197.1.104.2":     "SM4-CBC",
	"1.3.6.1.4.1.3029.1.2":      "BF-CBC",
	"1.2.840.113533.7.66.10":    "CAST5-CBC",
	"2.16.840.1.101.3.4.1.43":   "AES-256-OFB",
	"2.16.840.1.101.3.4.1.44":   "AES-256-CFB",
}

// An UnreadError describes an encryption that is sound, but unknown or too costly. It completes "encrypted with ...".
type UnreadError string

func (e UnreadError) Error() string { return "encrypted with " + string(e) }

func unknown(id asn1.ObjectIdentifier) error {
	return UnreadError(cmp.Or(otherNames[id.String()], "the algorithm "+id.String()) + ", which healthcert does not read")
}
