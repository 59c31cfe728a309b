// Package probe asks a target whether it is healthy, and tells a fault on our own side from a fault of the target's.
// The target is a gate, an HTTP server or a gRPC server. A Checker asks once, a Session asks repeatedly, and a Relay
// passes the result on to callers that have no certificate.
//
// healthprobe is started for every check, so it imports nothing that is slow to
// initialise: no CA client, config parser or protobuf runtime.
//
// # One check of a gate
//
//  1. cmd/healthprobe parses its flags into a Checker. session.go loads the identity and dials the gate,
//     and package protocol verifies that the gate shows an agent's certificate.
//  2. In the gate, daemon.Server accepts the connection. During the handshake, handler.go asks package admit,
//     which runs policy.Verify and then checks the allowed names and the revocations.
//  3. Gate.ServeHTTP asks admit again, and route compares the request's target with the role's routes.
//  4. The gate's upstream.go sends a GET of its own to Nomad with the agent's certificate, and labels the answer.
//  5. Back here, gate.go turns the label and the status into an Outcome. That becomes an exit code,
//     the relay's status, or the heartbeat's update to Consul.
//
// # Limits
//
// A liveness check cannot tell a wrong port from a dead server.
//
// A Session follows its own files, but Go reads the system's roots only once in a process.
package probe
