//go:build !linux

package rig

// within opens a socket. Without namespaces, the only host is the test's own.
func within[T any](_ Host, open func() (T, error)) (T, error) { return open() }
