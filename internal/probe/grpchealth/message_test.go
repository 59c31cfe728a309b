package grpchealth

import (
	"bytes"
	"strings"
	"testing"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/healthcert/healthcert/test/rig"
)

func TestRequestEncodingMatchesProtobuf(t *testing.T) {
	for _, service := range []string{"", "a", "pkg.Dienst/ü", strings.Repeat("x", 300)} {
		want, err := proto.Marshal(&healthpb.HealthCheckRequest{Service: service})
		rig.Must(t, err)
		rig.Equal(t, string(encodeRequest(service)), string(want))
	}
}

func TestDecodeResponse(t *testing.T) {
	for message, want := range map[string]Status{
		"": Unknown, "\x08\x01": Serving, "\x08\x01\x08\x02": NotServing, "\x08\x63": 99,
		"\x12\x02\x08\x01": Unknown, "\x10\x01": Unknown, "\x1112345678\x08\x01\x1d1234": Serving,
	} {
		got, err := decodeResponse([]byte(message))
		rig.Must(t, err)
		rig.Equal(t, got, want)
	}
	for _, message := range []string{"\x08", "\x08\x01\x12\x05ab", "\x00\x00", "\x0f", "\x12" + strings.Repeat("\xff", 9) + "\x01"} {
		_, err := decodeResponse([]byte(message))
		rig.Fails(t, err, "not a gRPC health response")
	}
}

func TestUnframeBoundsDecompression(t *testing.T) {
	_, err := unframe(frame(make([]byte, maxMessage), true))
	rig.Must(t, err)
	_, err = unframe(frame(make([]byte, maxMessage+1), true))
	rig.Fails(t, err, "over 65536 bytes")
	_, err = unframe(bytes.Repeat(frame(encodeResponse(Serving), false), 2))
	rig.Fails(t, err, "not a gRPC health response")
}

// If both this package and protobuf accept a message, they must decode the same status.
func FuzzResponse(f *testing.F) {
	f.Add(frame(encodeResponse(Serving), false))
	f.Add(frame(encodeResponse(NotServing), true))
	f.Add(frame([]byte("\x12\x02ab\x08\x01\x1d1234"), false))
	f.Fuzz(func(t *testing.T, body []byte) {
		message, err := unframe(body)
		if err != nil {
			message = body
		}
		got, err := decodeResponse(message)
		var want healthpb.HealthCheckResponse
		if err == nil && proto.Unmarshal(message, &want) == nil {
			rig.Equal(t, int32(got), int32(want.GetStatus()))
		}
	})
}
