package revocation_test

import (
	"crypto/x509"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func TestSerialAsEachToolPrintsIt(t *testing.T) {
	for _, s := range []string{"0a1bff", "A1BFF", "0a:1b:ff", "0A-1B-FF", "0x0a1bff", "serial=0A1BFF", " 000a1bff\n"} {
		serial, err := revocation.ParseSerial(s)
		rig.Must(t, err)
		rig.Equal(t, serial, "0a1bff")
	}
	for _, s := range []string{"", "consul", "-0a", "+0a", "0a_1b", ":", strings.Repeat("f", 65)} {
		_, err := revocation.ParseSerial(s)
		rig.Fails(t, err, "is not a serial number")
	}
}

func TestListHoweverItWasSaved(t *testing.T) {
	listed, other := rig.NewCA(t), rig.NewCA(t)
	for way, data := range rig.Saved(fmt.Sprintf("# stolen\n01 2099-01-01T00:00:00Z # old\n%X\n", listed.Leaf().SerialNumber)) {
		t.Run(way, func(t *testing.T) {
			list, err := revocation.ReadDenyList(rig.Write(t, filepath.Join(t.TempDir(), "denied"), data))
			rig.Must(t, err)
			rig.Equal(t, list.Len(), 2)
			rig.Must(t, list.Check(other.Chain))
			rig.Fails(t, list.Check(append(other.Chain, listed.Leaf())), "revoked")
		})
	}
}

func TestABrokenListIsNamedAndLeftAlone(t *testing.T) {
	for _, line := range []string{"oops", "02 03", "02 2099-01-01T00:00:00Z 03"} {
		path := rig.Write(t, filepath.Join(t.TempDir(), "denied"), "01\n"+line+"\n")
		rig.Fails(t, revocation.Deny(t.Context(), path, revocation.Entry{Serial: "04"}), "denied:2: ")
		rig.Equal(t, rig.Read(t, path), "01\n"+line+"\n")
	}
}

func TestExpiredEntriesLeave(t *testing.T) {
	path := rig.Write(t, filepath.Join(t.TempDir(), "denied"), "# mine\n01\n")
	expires := time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)
	for range 2 {
		rig.Must(t, revocation.Deny(t.Context(), path, revocation.Entry{Serial: "02", Expires: expires}))
	}
	rig.Equal(t, rig.Read(t, path), "# mine\n01\n02 2099-01-01T00:00:00Z\n")
	before := rig.Snapshot(t, path)
	rig.Must(t, revocation.PruneDenyList(t.Context(), path, expires.Add(time.Minute)))
	rig.Equal(t, rig.Snapshot(t, path), before)
	rig.Must(t, revocation.PruneDenyList(t.Context(), path, expires.Add(2*time.Hour)))
	rig.Equal(t, rig.Read(t, path), "# mine\n01\n")
}

func TestRevocationsAtOnceAreAllKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state", "denied")
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			if err := revocation.Deny(t.Context(), path, revocation.Entry{Serial: revocation.Serial(fmt.Sprintf("%02x", i))}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	list, err := revocation.ReadDenyList(path)
	rig.Must(t, err)
	rig.Equal(t, list.Len(), 8)
}

func FuzzList(f *testing.F) {
	f.Add("0a:1b 2099-01-01T00:00:00Z # x\n\nserial=FF\n")
	path := filepath.Join(f.TempDir(), "denied")
	f.Fuzz(func(t *testing.T, text string) {
		if serial, err := revocation.ParseSerial(text); err == nil {
			again, err := revocation.ParseSerial(serial.Int().Text(16))
			rig.Must(t, err)
			rig.Equal(t, again, serial)
			rig.Equal(t, revocation.SerialOf(&x509.Certificate{SerialNumber: serial.Int()}), serial)
		}
		if list, err := revocation.ReadDenyList(rig.Write(t, path, text)); err == nil && list.Len() > len(text) {
			t.Fatalf("%d serials in %q", list.Len(), text)
		}
	})
}

func TestALargeListCostsLittleAndIsParsedOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "denied")
	var cache revocation.DenyListCache
	read := func() (allocations, bytes uint64, err error) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err = cache.Read(path)
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs, after.TotalAlloc - before.TotalAlloc, err
	}
	const lines = 1 << 20
	rig.Write(t, path, strings.Repeat("\n", lines))
	if _, bytes, err := read(); err != nil || bytes > 16*lines {
		t.Errorf("%d empty lines took %d bytes: %v", lines, bytes, err)
	}

	var text strings.Builder
	for i := range 10000 {
		fmt.Fprintf(&text, "%x\n", i)
	}
	rig.Write(t, path, text.String()+"oops\n")
	for _, wantParsed := range []bool{true, false} {
		allocations, _, err := read()
		rig.Fails(t, err, "denied:10001: ")
		rig.Equal(t, allocations > 5000, wantParsed)
	}
	list, err := cache.Read(rig.Write(t, path, text.String()))
	rig.Must(t, err)
	rig.Equal(t, list.Len(), 10000)
}

func TestAListCannotGrowPastItsLimit(t *testing.T) {
	path := rig.Write(t, filepath.Join(t.TempDir(), "denied"), strings.Repeat("#", int(readfile.MaxDenyList)-4))
	rig.Must(t, revocation.Deny(t.Context(), path, revocation.Entry{Serial: "0a"}))
	rig.Fails(t, revocation.Deny(t.Context(), path, revocation.Entry{Serial: "0b"}), "would pass the limit")
	_, err := revocation.ReadDenyList(rig.Write(t, path, rig.Read(t, path)+"\n"))
	rig.Fails(t, err, "over the limit of 16 MiB")
}

func TestAPipeIsNoDenyList(t *testing.T) {
	path := filepath.Join(t.TempDir(), "denied")
	rig.Must(t, syscall.Mkfifo(path, 0o600))
	_, err := revocation.ReadDenyList(path)
	rig.Fails(t, err, "the deny list must be a regular file")
}
