// Package grpchealth speaks the Check call of grpc.health.v1 over net/http's
// HTTP/2. Its two messages have one field each, and linking grpc-go and protobuf
// for them would slow the start of every check.
package grpchealth

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
)

const (
	checkPath   = "/grpc.health.v1.Health/Check"
	contentType = "application/grpc"

	// maxMessage bounds a message, before and after decompression.
	maxMessage = 64 << 10
	// prefixLength is the size of the prefix before each message: one byte that says
	// whether it is compressed, and four for its length.
	prefixLength = 5
)

// Protobuf's wire types.
const (
	typeVarint  = 0
	typeFixed64 = 1
	typeBytes   = 2
	typeFixed32 = 5
)

var errMalformed = errors.New("the answer is not a gRPC health response")

// A Status is a service's health, as its server reports it.
type Status uint64

// The statuses.
const (
	Unknown Status = iota
	Serving
	NotServing
	ServiceUnknown
)

// String returns the status as the protocol spells it.
func (s Status) String() string {
	if s > ServiceUnknown {
		return strconv.FormatUint(uint64(s), 10)
	}
	return [...]string{"UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"}[s]
}

func encodeRequest(service string) []byte {
	if service == "" {
		return nil
	}
	return append(binary.AppendUvarint([]byte{1<<3 | typeBytes}, uint64(len(service))), service...)
}

func encodeResponse(s Status) []byte {
	return binary.AppendUvarint([]byte{1<<3 | typeVarint}, uint64(s))
}

// decodeResponse returns the status in a HealthCheckResponse. It skips unknown fields,
// which a later version of the protocol may add.
func decodeResponse(message []byte) (Status, error) {
	status := Unknown
	for len(message) > 0 {
		tag, n := binary.Uvarint(message)
		if n <= 0 || tag>>3 == 0 {
			return Unknown, errMalformed
		}
		message = message[n:]
		var skip uint64
		switch kind := tag & 7; kind {
		case typeVarint, typeBytes:
			value, n := binary.Uvarint(message)
			if n <= 0 {
				return Unknown, errMalformed
			}
			if message = message[n:]; kind == typeBytes {
				skip = value
			} else if tag>>3 == 1 {
				status = Status(value)
			}
		case typeFixed64:
			skip = 8
		case typeFixed32:
			skip = 4
		default:
			return Unknown, errMalformed
		}
		if skip > uint64(len(message)) {
			return Unknown, errMalformed
		}
		message = message[skip:]
	}
	return status, nil
}

func frame(message []byte, compress bool) []byte {
	flag := byte(0)
	if compress {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(message) // writing to a bytes.Buffer cannot fail
		_ = w.Close()
		flag, message = 1, packed.Bytes()
	}
	return append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(message))), message...) //nolint:gosec // a service name is far shorter than 4 GiB
}

// unframe returns the one message that a body must hold.
func unframe(body []byte) ([]byte, error) {
	if len(body) < prefixLength || body[0] > 1 || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-prefixLength) {
		return nil, errMalformed
	}
	if body[0] == 0 {
		return body[prefixLength:], nil
	}
	r, err := gzip.NewReader(bytes.NewReader(body[prefixLength:]))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return readBounded(r)
}

func readBounded(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxMessage+1))
	if len(data) > maxMessage {
		return nil, fmt.Errorf("%w: it is over %d bytes", errMalformed, maxMessage)
	}
	return data, err
}
