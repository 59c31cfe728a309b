package identitydir

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func isNotRevoked(revocation.Entry) bool { return false }

func TestDamageToMetaIsRememberedUntilTheLostCertificatesExpire(t *testing.T) {
	d, id, now := Dir{Path: t.TempDir()}, newIdentity(t), time.Now()
	write(t, d, id, nil)
	path := filepath.Join(d.Path, "current", metaFile)
	good := rig.Read(t, path)
	for _, text := range []string{
		good, "", "{}", "null", good[:20], good + strings.Repeat(" ", int(readfile.MaxConfig)),
		strings.Replace(good, "{", `{"earlier":[{"serial":"0a"}],`, 1),
	} {
		rig.Write(t, path, text)
		stored, _ := d.Read()
		rig.Equal(t, stored.Unlisted == nil, text == good)
		next := newIdentity(t)
		next.Earlier, next.ForgottenUntil = stored.History(now, time.Hour, isNotRevoked)
		successor := Dir{Path: t.TempDir()}
		write(t, successor, next, nil)
		next, err := successor.Read()
		rig.Must(t, err)
		rig.Equal(t, next.ForgottenWarning(now) == "", text == good)
		rig.Equal(t, next.ForgottenWarning(id.Leaf().NotAfter), "")
	}
}

func TestAFullHistoryFitsAndSaysWhatItDrops(t *testing.T) {
	d, id, now := Dir{Path: t.TempDir()}, newIdentity(t), time.Now()
	for i := range MaxEarlier - 1 {
		id.Earlier = append(id.Earlier, revocation.Entry{Serial: revocation.Serial(fmt.Sprintf("7f%038x", i)), Expires: id.Leaf().NotAfter})
	}
	for _, wantForgotten := range []bool{false, true} {
		id.Earlier, id.ForgottenUntil = id.History(now, time.Hour, isNotRevoked)
		write(t, d, id, nil)
		stored, err := d.Read()
		rig.Must(t, err)
		rig.Equal(t, len(stored.Earlier), MaxEarlier)
		rig.Equal(t, stored.ForgottenWarning(now) != "", wantForgotten)
	}
}

func TestFilesOfALaterReleaseAreNotReplaced(t *testing.T) {
	d := Dir{Path: t.TempDir()}
	write(t, d, newIdentity(t), nil)
	rig.Must(t, d.SetRecord(Record{Failures: 1}))
	rig.Write(t, filepath.Join(d.Path, recordFile), `{"format": 2}`)
	rig.Equal(t, errors.Is(d.SetRecord(Record{}), ErrLaterFormat), true)
	rig.Write(t, filepath.Join(d.Path, "current", metaFile), `{"format": 2, "earlier": 0}`)
	for range 2 { // a refusal must not keep the lock
		_, err := d.Lock(t.Context())
		rig.Equal(t, errors.Is(err, ErrLaterFormat), true)
	}
}

// Whatever is read of meta.json can go on the deny list.
func FuzzMeta(f *testing.F) {
	f.Add(`{"format":1,"received":"2030-01-01T00:00:00Z","roots_sha256":"00","earlier":[{"serial":"0A:1b","expires":"2099-01-01T00:00:00Z"}]}`)
	f.Add(`{"format":1,"roots_sha256":"00","earlier":[null]}`)
	path := filepath.Join(f.TempDir(), metaFile)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := readMeta(rig.Write(t, path, text))
		if err != nil {
			rig.Contains(t, err.Error(), path)
		}
		for _, e := range m.Earlier {
			serial, err := revocation.ParseSerial(string(e.Serial))
			rig.Must(t, err)
			rig.Equal(t, serial, e.Serial)
		}
	})
}

// Unless status.json is from a later release, nothing in it keeps the next failure from being recorded.
func FuzzRecord(f *testing.F) {
	f.Add(`{"format":1,"last_error":"x","last_error_at":"2030-01-01T00:00:00Z","failures":3}`)
	f.Add(strings.Repeat("[", 100))
	d := Dir{Path: f.TempDir()}
	rig.Write(f, filepath.Join(d.Path, ".lock"), "")
	f.Fuzz(func(t *testing.T, text string) {
		rig.Write(t, filepath.Join(d.Path, recordFile), text)
		r := d.Record()
		r.LastError, r.LastErrorAt = "failed", time.Now()
		if err := d.SetRecord(r); !errors.Is(err, ErrLaterFormat) {
			rig.Must(t, err)
			rig.Equal(t, d.Record().Failures, r.Failures)
		}
	})
}
