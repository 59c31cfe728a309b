// Package identitydir reads and writes the directory that holds an identity, and checks
// that its files are intact. Whether the certificate is acceptable is for package policy
// to decide.
//
// Format 1 of the directory has these files. Package atomicdir replaces those under current together.
//
//	cert.pem     -> current/cert.pem      the leaf, and then its intermediates
//	key.pem      -> current/key.pem       mode 0600, or 0640 with a group
//	ca.pem       -> current/ca.pem        the roots of agent.ca_file
//	combined.pem -> current/combined.pem  cert.pem, and then key.pem
//	current/meta.json                     see meta.go
//	current/hook-pending                  there until on_renew has succeeded
//	status.json                           see record.go
//	crl-number, renewer.lock              for the heartbeat; see crl.go and renewer.go
//
// A reader always gets a matching pair if it reads combined.pem, or resolves current once. A reader that opens
// cert.pem and key.pem separately can get one from each generation. A container must mount the
// directory, because a mount of a single file stays on the generation that it first saw.
package identitydir
