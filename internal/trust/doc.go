// Package trust is the "healthcert trust" command. It merges an image's own roots with
// private CAs into a directory that OpenSSL, GnuTLS, Go and Java can use as their only trust
// store. It needs no root privilege, runs no other program, and imports no CA client.
//
// The output is:
//
//	ca-certificates.crt -> current/ca-certificates.crt  every root, once
//	ca-bundle.crt       -> current/ca-bundle.crt        the same, under Red Hat's name
//	4042bcee.0          -> current/4042bcee.0           one root, named as "openssl rehash" would
//	java/cacerts        -> ../current/cacerts           the same roots, for Java
//
// Every link is relative and stays inside the directory, so the directory can be mounted anywhere. Only the
// bundles are synced to disk. After a power cut, the next run repairs the other files.
//
// The system's roots are those that OpenSSL finds in the usual places, whatever SSL_CERT_FILE and SSL_CERT_DIR say.
// Go and GnuTLS also trust a certificate that merely lies in such a directory, under no hashed name. That one is
// left out with a warning, or OpenSSL's clients would trust more than they did.
//
// Many programs, Go's among them, read their roots once, and need a restart to see what Job.Watch has changed.
package trust
