// Package node sets a node up, and takes it down again. Every command follows one path:
//
//   - readSpec lays the command's flags over what is stored, which gives a Spec.
//   - Observe reads the node, which gives the Facts and with them the State that the node has.
//   - Desire works out the State that the node should have.
//   - Diff lists the Changes from the one to the other.
//   - Apply makes the Changes, and returns those that undo them.
//
// Desire and Diff are pure. Host.Plan runs all but Apply, and package check examines the Plan.
package node
