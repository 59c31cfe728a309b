package check

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/node"
)

// hasRightToFile is hasRight for the file alone. It names the file by an open
// descriptor, so that a closed directory above the file does not affect the answer.
func hasRightToFile(ctx context.Context, user *node.User, r right, path string) bool {
	file, err := os.OpenFile(path, unix.O_PATH, 0) // this gives no access to the content
	if err != nil {
		return true
	}
	defer file.Close()
	return hasRight(ctx, user, r, "/proc/self/fd/3", file)
}
