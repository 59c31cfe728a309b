// Package node sets a node up, and takes it down again. Every command follows one path:
//
//   - readSpec combines the command's flags with the stored choices into a Spec.
//   - Observe reads the node. It returns the Facts, which include the State that the node has.
//   - Desire works out the State that the node should have.
//   - Diff lists the Changes from the first State to the second.
//   - Apply makes the Changes, and returns the Changes that undo them.
//
// Desire and Diff are pure. Host.Plan runs all but Apply, and package check examines the Plan.
//
// # One "up"
//
//  1. cmd/healthcert/setup.go turns the flags into a Request. run.go takes the lock (lock.go),
//     and plan.go runs steps 2 to 6, which write nothing.
//  2. spec.go reads the config and the record (record.go), and combines them with the Request.
//  3. observe.go reads our files and units. The observe_*.go files read Nomad's settings, the issuer,
//     the checkers' users and Consul.
//  4. defaults.go completes the Spec with the checkers, their identities and their groups.
//  5. desire.go works out the State. configfile.go edits the config's text, and package render
//     makes each checker's file.
//  6. diff.go lists the Changes, in an order that keeps a crash harmless.
//  7. run.go runs the Static and Before checks, and stops if any finds a problem.
//  8. apply.go makes each Change, after noting how to undo it (snapshot.go). Every systemctl call is in systemd.go.
//  9. check.go plans again and repeats the After checks. If a Finding with IsVital
//     still fails after --wait, run.go undoes the Changes.
//  10. print.go and steps.go say what was done and what is left. leftovers.go finds what outlasts a purge.
//
// The other commands take the same path with another Goal. "bootstrap" runs only the Static checks, and leaves
// the units alone. "down" desires less, --dry-run prints the Changes, and "verify" runs the After checks.
//
// # Where to look
//
//   - The node's settings: readSpec in spec.go, and then withDefaults in defaults.go.
//   - Nomad's settings: readNomad in observe_agent.go, with package nomadconf.
//   - Which Consul token goes where: chooseConsulAccess in observe_consul.go.
//   - When Nomad may answer callers with no certificate: isStaged in stage.go, and internal/check/staging.go.
//   - Whether a file is current: Desire says what it should hold, and internal/check/files.go compares the two.
//   - How something is removed: takeDown in desire.go leaves it out of the State,
//     and diffRemovals in diff.go orders the removals.
//   - How an older node opens: record_format1.go, migrate.go for a retired checker,
//     and internal/check/heartbeat_oldflags.go for an old heartbeat.env.
//   - Which gates a new delegate is tried on: trial_gates.go. Set-up cannot know of a server that uses package
//     guard, or of a gate that only the operator's own config names. It tries those only if --gate names them.
package node
