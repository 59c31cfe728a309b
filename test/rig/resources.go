package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// ResidentMiB returns the process's resident memory, as Linux reports it in VmRSS.
func (p *Process) ResidentMiB(t testing.TB) float64 {
	t.Helper()
	return p.procMiB(t, "status", "VmRSS:")
}

// PeakMiB returns the process's peak resident memory.
func (p *Process) PeakMiB(t testing.TB) float64 {
	t.Helper()
	return p.procMiB(t, "status", "VmHWM:")
}

// ProportionalMiB returns the process's PSS: its resident memory, with each shared page divided among its users.
func (p *Process) ProportionalMiB(t testing.TB) float64 {
	t.Helper()
	return p.procMiB(t, "smaps_rollup", "Pss:")
}

// CPUTime returns how long the process's threads have run.
func (p *Process) CPUTime(t testing.TB) (total time.Duration) {
	t.Helper()
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Pid()))
	Must(t, err)
	for _, path := range threads {
		var ran time.Duration
		_, err := fmt.Sscan(Read(t, path), &ran)
		Must(t, err)
		total += ran
	}
	return total
}

func (p *Process) procMiB(t testing.TB, file, field string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(Read(t, fmt.Sprintf("/proc/%d/%s", p.Pid(), file)), field)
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
