// Package pemfile is the one reader of certificates, keys and signing requests. It takes PEM however
// it was saved, and DER. Unlike encoding/pem it never skips a damaged block in silence. It also makes
// keys and throwaway certificates. Encrypted keys are read by its subpackage keyfile.
package pemfile

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// The block types that this module writes or looks for.
const (
	TypeCertificate = "CERTIFICATE"
	TypeRequest     = "CERTIFICATE REQUEST"
	TypeKey         = "PRIVATE KEY"
	// TypeEncryptedKey labels a PKCS#8 key under a password.
	TypeEncryptedKey = "ENCRYPTED PRIVATE KEY"
	// TypeTrusted is OpenSSL's label for a certificate that trust settings may follow.
	TypeTrusted = "TRUSTED CERTIFICATE"
	TypePKCS7   = "PKCS7"
	TypeCMS     = "CMS"
	TypeCRL     = "X509 CRL"
)

// The block types of binary forms that have no PEM label.
const (
	TypePKCS12 = "PKCS12"
	TypeJKS    = "JKS"
	TypeJCEKS  = "JCEKS"
	typePVK    = "PVK"
	typeMSBLOB = "MSBLOB"
)

// The parts of the lines around a PEM block.
const (
	beginMark = "-----BEGIN "
	endMark   = "-----END "
	dashes    = "-----"
)

// maxBlocks bounds the memory for a file of tiny blocks. A file of the largest size holds fewer real certificates.
const maxBlocks = 50000

// A Block is one object in a file.
type Block struct {
	pem.Block
	// Line is where the block begins, or 0 in a binary file.
	Line int
	// Err is set if the block is cut off or is not base64.
	Err error
}

// IsCertificate reports whether the block is labelled as a certificate.
func (b Block) IsCertificate() bool {
	return b.Type == TypeCertificate || b.Type == "X509 CERTIFICATE"
}

// IsKey reports whether the block is labelled as a private key of any form.
func (b Block) IsKey() bool { return strings.HasSuffix(b.Type, TypeKey) }

// Certificate parses the block. Its error names the line.
func (b Block) Certificate() (*x509.Certificate, error) {
	if b.Err != nil {
		return nil, b.Err
	}
	cert, err := x509.ParseCertificate(b.Bytes)
	if err != nil {
		return nil, b.errorf("cannot be parsed: %w", err)
	}
	return cert, nil
}

// errorf returns an error about the block, which names its type and its line.
func (b Block) errorf(format string, args ...any) error {
	where := "in DER form"
	if b.Line > 0 {
		where = fmt.Sprintf("at line %d", b.Line)
	}
	return fmt.Errorf("the %s %s %w", b.Type, where, fmt.Errorf(format, args...))
}

// truncatedBlock returns a block whose error gives the reason to think it incomplete.
func truncatedBlock(label string, line int, reason string) Block {
	b := Block{Block: pem.Block{Type: label}, Line: line}
	b.Err = b.errorf("is truncated: %s; copy the file again", reason)
	return b
}

// Blocks returns every object in data, damaged ones included. Like Go and OpenSSL,
// it ignores text between blocks, and a block that is commented out.
func Blocks(data []byte) []Block {
	if blocks := binaryBlocks(data); blocks != nil {
		return blocks
	}
	var blocks []Block
	text := withoutComments(readfile.Decode(data))
	line := 1
	for len(blocks) < maxBlocks {
		before, rest, hasBegin := bytes.Cut(text, []byte(beginMark))
		if beforeEnd, afterEnd, hasStrayEnd := bytes.Cut(before, []byte(endMark)); hasStrayEnd {
			label, _, _ := bytes.Cut(afterEnd, []byte(dashes))
			blocks = append(blocks, truncatedBlock(cleanLabel(label), line+countLines(beforeEnd), "it has no BEGIN line"))
		}
		if !hasBegin {
			return blocks
		}
		line += countLines(before)
		b, length := parseBlock(rest, line)
		blocks = append(blocks, b)
		line += countLines(rest[:length])
		text = rest[length:]
	}
	return append(blocks, tooManyBlocks())
}

// parseBlock parses the block whose label starts text, and returns how many bytes of text belong to the block.
func parseBlock(text []byte, line int) (b Block, length int) {
	// Cutting at the next BEGIN keeps a truncated block from swallowing the one after it.
	section, _, _ := bytes.Cut(text, []byte(beginMark))
	rawLabel, rest, _ := bytes.Cut(section, []byte(dashes))
	label := cleanLabel(rawLabel)
	body, after, hasEnd := bytes.Cut(rest, []byte(endMark+label+dashes))
	if !hasEnd {
		return truncatedBlock(label, line, "it has no END line"), len(section)
	}
	b = Block{Block: pem.Block{Type: label}, Line: line}
	b.decode(body)
	return b, len(section) - len(after)
}

// withoutComments empties each line that starts with "#".
func withoutComments(text []byte) []byte {
	kept := make([]byte, 0, len(text))
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			line = []byte("\n")
		}
		kept = append(kept, line...)
	}
	return kept
}

func tooManyBlocks() Block {
	return Block{Err: fmt.Errorf("it reaches the limit of %d blocks; check that it is the right file", maxBlocks)}
}

// decode sets the headers and the bytes from the text between the BEGIN and END lines.
func (b *Block) decode(body []byte) {
	encoded := make([]byte, 0, len(body))
	for line := range bytes.Lines(body) {
		if name, value, isHeader := bytes.Cut(line, []byte(":")); isHeader {
			if b.Headers == nil {
				b.Headers = map[string]string{}
			}
			b.Headers[string(bytes.TrimSpace(name))] = string(bytes.TrimSpace(value))
			continue
		}
		for field := range bytes.FieldsSeq(line) {
			encoded = append(encoded, field...)
		}
	}
	var err error
	b.Bytes, err = base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		b.Err = b.errorf("is damaged: %w; copy the file again", err)
	}
}

// cleanLabel returns a label that is safe in a message. After a broken BEGIN line, the raw label may run on into a key.
func cleanLabel(label []byte) string {
	const longest = 40
	label, _, _ = bytes.Cut(label, []byte("\n"))
	if len(label) > longest {
		return "block"
	}
	return strings.TrimRight(string(label), "- \t")
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }
