// Package node sets a node up, and takes it down again. Every command follows one path:
//
//   - readSpec combines the command's flags with the stored choices into a Spec.
//   - Observe reads the node. It returns the Facts, which include the State that the node has.
//   - Desire works out the State that the node should have.
//   - Diff lists the Changes from the first State to the second.
//   - Apply makes the Changes, and returns the Changes that undo them.
//
// Desire and Diff are pure. Host.Plan runs all but Apply, and package check examines the Plan.
package node
