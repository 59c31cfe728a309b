package consul

import (
	"crypto/sha256"
	"fmt"
)

// TokenNote returns notes for a check that tell one token from another without giving it away.
// Consul never shows the token that it has loaded from a file, but it does show these notes.
func TokenNote(token string) string {
	if token == "" {
		return ""
	}
	return fmt.Sprintf("Registered with the token whose SHA-256 starts with %.4x.", sha256.Sum256([]byte(token)))
}
