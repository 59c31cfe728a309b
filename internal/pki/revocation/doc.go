// Package revocation holds what a node refuses.
package revocation
