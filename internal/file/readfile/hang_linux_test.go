package readfile_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAFileThatTakesThePlaceOfAHungOneIsReadAtOnce(t *testing.T) {
	t.Parallel()
	path := rig.Write(t, filepath.Join(rig.Dir(t), "denied"), "old")
	rig.Hang(t, path)
	_, err := readfile.Bytes(path, readfile.MaxConfig)
	rig.Fails(t, err, "no answer")

	rig.Must(t, os.Rename(rig.Write(t, path+".new", "new"), path))
	data, err := readfile.Bytes(path, readfile.MaxConfig)
	rig.Must(t, err)
	rig.Equal(t, string(data), "new")
}
