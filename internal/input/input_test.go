package input_test

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/input"
	"github.com/healthcert/healthcert/test/rig"
)

func TestSecretHoweverItWasSaved(t *testing.T) {
	for way, data := range rig.Saved("pass wörd\n") {
		t.Run(way, func(t *testing.T) {
			secret, err := input.Secret(rig.Write(t, filepath.Join(t.TempDir(), "secret"), data))
			rig.Must(t, err)
			rig.Equal(t, secret, "pass wörd")
		})
	}
}

func TestUnusableFiles(t *testing.T) {
	dir := t.TempDir()
	_, err := input.Secret(rig.Write(t, filepath.Join(dir, "full"), strings.Repeat("x", int(input.MaxSecret))))
	rig.Must(t, err)
	_, err = input.Secret(rig.Write(t, filepath.Join(dir, "over"), strings.Repeat("x", int(input.MaxSecret)+1)))
	rig.Fails(t, err, "over is over the limit of 64 KiB")
	_, err = input.Bytes("/dev/zero", input.MaxPEM)
	rig.Fails(t, err, "over the limit of 16 MiB")
	_, err = input.Secret(rig.Write(t, filepath.Join(dir, "blank"), " \n"))
	rig.Fails(t, err, "blank is empty")
	_, err = input.Secret(dir)
	rig.Fails(t, err, "is a directory")
	if _, err = input.Secret(filepath.Join(dir, "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, data := range rig.Saved("a\nb\n") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if text := input.Decode(data); bytes.ContainsRune(text, '\r') || len(text) > 2*len(data) {
			t.Fatalf("%q became %q", data, text)
		}
	})
}
