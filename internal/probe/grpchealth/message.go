// Package grpchealth speaks the Check call of grpc.health.v1 over net/http's
// HTTP/2. Its two messages have one field each, and linking grpc-go and protobuf
// for them would add about 4 MiB to the program, and slow the start of every check.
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

// The values of the prefix's first byte.
const (
	flagPlain      = 0
	flagCompressed = 1
)

// A protobuf field starts with a tag: the field's number, and then its wire type in the lowest bits.
const (
	typeBits = 3
	typeMask = 1<<typeBits - 1

	// serviceTag starts the only field of a HealthCheckRequest, and statusTag that of a HealthCheckResponse.
	serviceTag = 1<<typeBits | typeBytes
	statusTag  = 1<<typeBits | typeVarint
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
	message := binary.AppendUvarint([]byte{serviceTag}, uint64(len(service)))
	return append(message, service...)
}

func encodeResponse(s Status) []byte {
	return binary.AppendUvarint([]byte{statusTag}, uint64(s))
}

// decodeResponse returns the status in a HealthCheckResponse. It skips unknown fields,
// which a later version of the protocol may add.
func decodeResponse(message []byte) (Status, error) {
	status := Unknown
	for len(message) > 0 {
		tag, n := binary.Uvarint(message)
		fieldNumber := tag >> typeBits
		if n <= 0 || fieldNumber == 0 {
			return Unknown, errMalformed
		}
		number, rest, err := cutValue(message[n:], tag&typeMask)
		if err != nil {
			return Unknown, err
		}
		if tag == statusTag {
			status = Status(number)
		}
		message = rest
	}
	return status, nil
}

// cutValue cuts a field's value off the front of data. number is the value if its wire type is typeVarint.
func cutValue(data []byte, wireType uint64) (number uint64, rest []byte, err error) {
	if wireType == typeVarint || wireType == typeBytes {
		var n int
		number, n = binary.Uvarint(data)
		if n <= 0 {
			return 0, nil, errMalformed
		}
		data = data[n:]
	}
	var size uint64
	switch wireType {
	case typeVarint:
		return number, data, nil
	case typeBytes:
		size = number
	case typeFixed64:
		size = 8
	case typeFixed32:
		size = 4
	default:
		return 0, nil, errMalformed
	}
	if size > uint64(len(data)) {
		return 0, nil, errMalformed
	}
	return 0, data[size:], nil
}

// frame returns the body that holds one message.
func frame(message []byte, compress bool) []byte {
	flag := byte(flagPlain)
	if compress {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(message) // writing to a bytes.Buffer cannot fail
		_ = w.Close()
		flag, message = flagCompressed, packed.Bytes()
	}
	length := uint32(len(message)) //nolint:gosec // a service name is far shorter than 4 GiB
	prefix := binary.BigEndian.AppendUint32([]byte{flag}, length)
	return append(prefix, message...)
}

// unframe returns the one message that a body must hold.
func unframe(body []byte) ([]byte, error) {
	if len(body) < prefixLength {
		return nil, errMalformed
	}
	flag, length, message := body[0], binary.BigEndian.Uint32(body[1:]), body[prefixLength:]
	if flag > flagCompressed || int64(length) != int64(len(message)) {
		return nil, errMalformed
	}
	if flag == flagPlain {
		return message, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(message))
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
