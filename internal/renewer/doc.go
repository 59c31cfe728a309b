// Package renewer is the part of healthcert that runs a config's identities. It
// builds the issuer and a renew.Renewer for each identity, and does the work of
// the issue, renew, status and revoke commands.
//
// # One renewal
//
//  1. This package reads the config, makes its issuer, and starts a renew.Renewer for each identity.
//  2. renew/loop.go wakes at the time that renew/schedule.go gives. renew/inspect.go reads the
//     identity directory, and says whether a certificate is due.
//  3. renew/renew.go locks the directory. renew/issue.go makes a key and a signing request, and calls Issuer.Sign.
//  4. policy.Profile.Check compares the CA's answer with the profile, the key and the agent CA.
//     If that fails, nothing is written.
//  5. Package identitydir writes a new generation, and package atomicdir makes it current with one rename.
//     renew/hook.go runs on_renew. A relay or a heartbeat sees the new files before its next check.
package renewer
