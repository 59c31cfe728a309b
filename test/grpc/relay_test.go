package grpc_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/healthcert/healthcert/test/rig"
)

// The kubelet's probes are grpc-go's client and net/http's, both in plaintext.
func TestRelayAnswersBothProtocolsOnOnePort(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	mutual, client := withTLS(ca.Agent(t, "api.example.com"), ca.Pool(), 0), ca.Agent(t, "client")
	s, address := serve(t, mutual), rig.Addr(t)
	keyFile := filepath.Join(rig.Dir(t), "key.pem")
	relay := rig.Program(t, "healthprobe", "relay", "--listen", address, "--service", "up",
		"--ca-file", ca.CertFile, "--cert-file", client.CertFile, "--key-file", keyFile, "grpcs://"+s.address).Start(t)
	relay.Await(t, "the relay serves", relay.Logged("msg=serving"))

	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	rig.Must(t, err)
	defer conn.Close()
	kubelet := healthpb.NewHealthClient(conn)
	expect := func(want healthpb.HealthCheckResponse_ServingStatus, wantHTTP, exit int) {
		t.Helper()
		// The relay ignores the service that the caller names.
		answer, err := kubelet.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "down"})
		rig.Must(t, err)
		rig.Equal(t, answer.GetStatus(), want)
		response, err := rig.Client{Base: "http://" + address}.Do(http.MethodGet, "/healthz", "")
		rig.Must(t, err)
		rig.Equal(t, response.Status, wantHTTP)
		rig.Command(rig.Peer(t, "grpc-health-probe"), "-addr", address, "-connect-timeout=30s", "-rpc-timeout=30s").Exits(t, exit)
	}

	expect(healthpb.HealthCheckResponse_UNKNOWN, http.StatusTooManyRequests, 4)
	rig.Must(t, os.Symlink(client.KeyFile, keyFile))
	expect(healthpb.HealthCheckResponse_SERVING, http.StatusOK, 0)
	s.SetServingStatus("up", healthpb.HealthCheckResponse_NOT_SERVING)
	expect(healthpb.HealthCheckResponse_NOT_SERVING, http.StatusServiceUnavailable, 4)

	// If the server restarts between two checks, both still pass.
	s.grpc.GracefulStop()
	s = serveAt(t, "tcp", s.address, mutual)
	expect(healthpb.HealthCheckResponse_SERVING, http.StatusOK, 0)
	s.grpc.Stop()
	expect(healthpb.HealthCheckResponse_NOT_SERVING, http.StatusServiceUnavailable, 4)

	watch, err := kubelet.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	rig.Must(t, err)
	_, err = watch.Recv()
	rig.Equal(t, status.Code(err), codes.Unimplemented)
	rig.Equal(t, relay.Stop(t), 0)
}
