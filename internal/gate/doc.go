// Package gate is the program healthgate: a TLS server that admits confined
// identities, and answers each with the routes of its role.
//
// It holds the agent's certificate, so it stays small and imports no CA client.
// handler.go decides, upstream.go asks the agent, callers.go bounds what clients can hold, reload.go
// follows the files, parts.go reads them, and store.go applies what CRLs have revoked.
//
// # Who gets in
//
// A client is admitted if all six of these rules hold. Package admit applies them in each
// handshake, resumed or not, and again for each request.
//
//  1. Its chain verifies to agent.ca_file, identity_ca_file or node_ca_file, and is valid now.
//     A CA in the chain may have the seal, and no other unknown critical extension.
//  2. The leaf is not a CA, has our OID as its only extended key usage, and has one name.
//  3. Each intermediate that has extended key usages allows the OID.
//  4. Under a delegate for one node, the leaf names exactly that node.
//  5. The name is that of an identity in the config file, or is in an allow block.
//  6. No serial in the chain is on the deny list, or has been listed by a CRL that applies to it.
//
// # What reaches the agent
//
// The gate never forwards a request. It compares the request's target with the role's routes byte for
// byte, and makes a GET of its own with none of the caller's headers. It speaks only HTTP/1. If a
// request has a body, the gate ignores the body, answers, and closes the connection.
// Package protocol lists the headers and the status codes of its answers.
//
// Requests for the same target share one call to the agent, and nothing is kept once the call returns.
// Each of the four health targets can have maxLanes calls at once, and each of the four other targets has one.
// So the gate has at most 28 connections to Nomad, which by default allows 100 from each address.
package gate
