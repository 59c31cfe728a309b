// Package pemfile is the one reader of certificates and keys. It takes PEM
// however it was saved, and DER. Unlike encoding/pem it never skips a damaged
// block in silence.
// Its subpackage keyfile has the parts that the gate and the probe do not need.
package pemfile

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// The block types that this module writes or looks for.
const (
	TypeCertificate = "CERTIFICATE"
	TypeRequest     = "CERTIFICATE REQUEST"
	TypeKey         = "PRIVATE KEY"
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

// maxBlocks bounds the memory for a file of tiny blocks. The largest file holds fewer real certificates.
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
		return nil, b.Errorf("cannot be parsed: %w", err)
	}
	return cert, nil
}

// Errorf returns an error about the block, which names its type and its line.
func (b Block) Errorf(format string, cause error) error {
	where := "in DER form"
	if b.Line > 0 {
		where = fmt.Sprintf("at line %d", b.Line)
	}
	return fmt.Errorf("the %s %s "+format, b.Type, where, cause)
}

// Blocks returns every object in data, damaged ones included. Text between blocks is ignored,
// and so is a block that is commented out, as by Go and OpenSSL.
func Blocks(data []byte) []Block {
	if blocks := binaryBlocks(data); blocks != nil {
		return blocks
	}
	const begin, end, dashes = "-----BEGIN ", "-----END ", "-----"
	var blocks []Block
	text, line := withoutComments(readfile.Decode(data)), 1
	for len(blocks) < maxBlocks {
		before, rest, found := bytes.Cut(text, []byte(begin))
		if stray := bytes.Index(before, []byte(end)); stray >= 0 {
			label, _, _ := bytes.Cut(before[stray+len(end):], []byte(dashes))
			b := Block{Block: pem.Block{Type: cleanLabel(label)}, Line: line + countLines(before[:stray])}
			b.Err = b.Errorf("is truncated: %w", errors.New("it has no BEGIN line; copy the file again"))
			blocks = append(blocks, b)
		}
		if !found {
			return blocks
		}
		line += countLines(before)
		// Cutting at the next BEGIN keeps a truncated block from swallowing the one after it.
		section, _, _ := bytes.Cut(rest, []byte(begin))
		label, body, _ := bytes.Cut(section, []byte(dashes))
		b := Block{Block: pem.Block{Type: cleanLabel(label)}, Line: line}
		body, after, closed := bytes.Cut(body, []byte(end+b.Type+dashes))
		used := len(section)
		if closed {
			used -= len(after)
			b.decode(body)
		} else {
			b.Err = b.Errorf("is truncated: %w", errors.New("it has no END line; copy the file again"))
		}
		blocks = append(blocks, b)
		line += countLines(rest[:used])
		text = rest[used:]
	}
	return append(blocks, tooManyBlocks())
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
	if b.Bytes, err = base64.StdEncoding.AppendDecode(nil, encoded); err != nil {
		b.Err = b.Errorf("is damaged: %w; copy the file again", err)
	}
}

// cleanLabel keeps what follows a broken BEGIN line, which may be a key, out of messages.
func cleanLabel(label []byte) string {
	const longest = 40
	label, _, _ = bytes.Cut(label, []byte("\n"))
	if len(label) > longest {
		return "block"
	}
	return strings.TrimRight(string(label), "- \t")
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }
