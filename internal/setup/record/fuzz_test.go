package record_test

import (
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/test/rig"
)

func TestARecordIsLimitedInSize(t *testing.T) {
	dir := t.TempDir()
	path := rig.Write(t, record.Path(dir), "{}"+strings.Repeat(" ", int(readfile.MaxConfig)-2))
	_, err := record.Read(dir)
	rig.Must(t, err)
	rig.Write(t, path, rig.Read(t, path)+" ")
	_, err = record.Read(dir)
	rig.Fails(t, err, "over the limit of 1 MiB")
}

// A record that can be read is written back with the same files, which Undo will remove.
func FuzzRead(f *testing.F) {
	f.Add(`{"format":1,"nomad_config":["/etc/nomad.d"],"checker":"consul","files":["/a b"],"up":true}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := rig.Write(t, record.Path(dir), text)
		first, err := record.Read(dir)
		if err != nil {
			rig.Contains(t, err.Error(), path)
			return
		}
		data, err := first.Encode()
		rig.Must(t, err)
		rig.Write(t, path, data)
		second, err := record.Read(dir)
		rig.Must(t, err)
		rig.Equal(t, strings.Join(second.Files, "\x00"), strings.Join(first.Files, "\x00"))
	})
}
