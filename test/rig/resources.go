package rig

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// ResidentMiB returns the process's resident memory, as Linux reports it in VmRSS.
func (p *Process) ResidentMiB(t testing.TB) float64 {
	t.Helper()
	return p.statusMiB(t, "VmRSS:")
}

// PeakMiB returns the process's peak resident memory.
func (p *Process) PeakMiB(t testing.TB) float64 {
	t.Helper()
	return p.statusMiB(t, "VmHWM:")
}

func (p *Process) statusMiB(t testing.TB, field string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(Read(t, fmt.Sprintf("/proc/%d/status", p.Pid())), field)
	var kib float64
	_, err := fmt.Sscan(rest, &kib)
	Must(t, err)
	return kib / 1024
}

// OpenFiles returns the number of the process's file descriptors.
func (p *Process) OpenFiles(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Pid()))
	Must(t, err)
	return len(entries)
}
