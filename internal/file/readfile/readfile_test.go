package readfile_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestSecretHoweverItWasSaved(t *testing.T) {
	for way, data := range rig.Saved("pass wörd\n") {
		t.Run(way, func(t *testing.T) {
			secret, err := readfile.Secret(rig.Write(t, filepath.Join(t.TempDir(), "secret"), data))
			rig.Must(t, err)
			rig.Equal(t, secret, "pass wörd")
		})
	}
}

func TestUnusableFiles(t *testing.T) {
	dir := t.TempDir()
	_, err := readfile.Secret(rig.Write(t, filepath.Join(dir, "full"), strings.Repeat("x", int(readfile.MaxSecret))))
	rig.Must(t, err)
	_, err = readfile.Secret(rig.Write(t, filepath.Join(dir, "over"), strings.Repeat("x", int(readfile.MaxSecret)+1)))
	rig.Fails(t, err, "over is over the limit of 64 KiB")
	_, err = readfile.Bytes("/dev/zero", readfile.MaxPEM)
	rig.Fails(t, err, "over the limit of 16 MiB")
	_, err = readfile.Secret(rig.Write(t, filepath.Join(dir, "blank"), " \n"))
	rig.Fails(t, err, "blank is empty")
	_, err = readfile.Secret(dir)
	rig.Fails(t, err, "is a directory")
	if _, err = readfile.Secret(filepath.Join(dir, "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
}

func TestOnlyAPipeThatWasGivenOnPurposeIsRead(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	rig.Must(t, syscall.Mkfifo(pipe, 0o600))
	_, err := readfile.Secret(pipe)
	rig.Fails(t, err, "is a pipe")

	inherited, writer, err := os.Pipe()
	rig.Must(t, err)
	defer inherited.Close()
	_, err = writer.WriteString("secret\n")
	rig.Must(t, errors.Join(err, writer.Close()))
	secret, err := readfile.Secret(fmt.Sprint("/dev/fd/", inherited.Fd()))
	rig.Must(t, err)
	rig.Equal(t, secret, "secret")
}

func FuzzDecode(f *testing.F) {
	for _, data := range rig.Saved("a\nb\n") {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if text := readfile.Decode(data); bytes.ContainsRune(text, '\r') || len(text) > 2*len(data) {
			t.Fatalf("%q became %q", data, text)
		}
	})
}
