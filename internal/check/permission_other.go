//go:build !linux

package check

import (
	"context"

	"github.com/healthcert/healthcert/internal/node"
)

// hasRightToFile is hasRight. Only Linux can ask about a file apart from the directories above it.
func hasRightToFile(ctx context.Context, user *node.User, r right, path string) bool {
	return hasRight(ctx, user, r, path)
}
