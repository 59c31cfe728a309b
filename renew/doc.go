// Package renew keeps one confined identity valid in its directory: it decides
// when to issue, checks the CA's answer, writes it and runs the reload hook.
// Of the public packages it imports policy and issuer.
//
// # The schedule
//
// A certificate is renewed 40 to 60% of the way from its receipt to the earliest expiry in its chain. Its own
// dates would not do, since a CA may backdate it, grant less than was asked, or expire first. With a lifetime
// of 7 days, a CA can be down for 67 hours before any certificate expires. A timer that calls [Renewer.Once]
// should do so at least 15 times in a lifetime, which leaves six tries after the latest time of renewal.
//
// # The hook
//
// OnRenew runs with HEALTHCERT_IDENTITY and HEALTHCERT_DIR set. A hook that fails, times out or is cut off by
// a crash runs again, so it must be safe to run twice. The directory's lock is held while it runs, so it must not
// issue, renew or revoke its own identity. It may start a daemon, which is not waited for.
package renew
