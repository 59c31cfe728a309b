package grpchealth

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
)

const (
	codeHeader    = "Grpc-Status"
	messageHeader = "Grpc-Message"
)

// A Code is the gRPC status code with which a call ended.
type Code uint64

// The codes that a health check handles specially.
const (
	codeOK           Code = 0
	DeadlineExceeded Code = 4
	NotFound         Code = 5
	Unimplemented    Code = 12
)

// String returns the code as the protocol spells it.
func (c Code) String() string {
	names := []string{
		"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
		"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
		"INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
	}
	if c < Code(len(names)) {
		return names[c]
	}
	return fmt.Sprintf("code %d", uint64(c))
}

// A CallError is a server's answer with a code other than OK.
type CallError struct {
	Code    Code
	Message string
}

func (e *CallError) Error() string { return fmt.Sprintf("%s %.200q", e.Code, e.Message) }

// callError returns the error that a response's grpc-status stands for, or nil for OK. The
// status is in the trailer, or in the header if the response has no message.
func callError(response *http.Response) error {
	end := response.Trailer
	if end.Get(codeHeader) == "" {
		end = response.Header
	}
	code, err := strconv.ParseUint(end.Get(codeHeader), 10, 32)
	if err != nil {
		return fmt.Errorf("%w: it has HTTP status %d and no grpc-status", errMalformed, response.StatusCode)
	}
	if Code(code) == codeOK {
		return nil
	}
	message := end.Get(messageHeader)
	if plain, err := url.PathUnescape(message); err == nil {
		message = plain
	}
	return &CallError{Code(code), message}
}
