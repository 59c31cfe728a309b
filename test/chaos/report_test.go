//go:build chaos

package chaos_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A timeline holds what happened during the current fault and the one before it.
type timeline struct {
	mu              sync.Mutex
	before, current []string
}

func (l *timeline) begin(title string) {
	l.mu.Lock()
	l.before, l.current = l.current, nil
	l.mu.Unlock()
	l.add("=== %s", title)
}

func (l *timeline) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = append(l.current, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (l *timeline) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(slices.Concat(l.before, l.current), "\n")
}

// logLines is how much of each log a violation shows.
const logLines = 20

// explain returns the violations, the timeline, how busy the machine was, and the logs of the nodes concerned.
func (c *cluster) explain(found []violation) string {
	var out strings.Builder
	for _, v := range found {
		fmt.Fprintln(&out, v)
	}
	fmt.Fprintf(&out, "\n%s\n\n%s\n", c.timeline, c.readCoreWaits().since(c.waitedBefore))
	for _, n := range c.nodes {
		if len(found) > 0 && !slices.ContainsFunc(found, func(v violation) bool { return v.node == n }) {
			continue
		}
		for _, p := range n.programs() {
			lines := strings.Split(strings.TrimSpace(p.log), "\n")
			last := lines[max(len(lines)-logLines, 0):]
			fmt.Fprintf(&out, "\n%s last printed:\n%s\n", p.name, strings.Join(last, "\n"))
		}
	}
	return out.String()
}

// A program is one of a node's, with its process if that is running.
type program struct {
	name, log string
	process   *rig.Process
}

func (n *node) programs() []program {
	all := []program{
		{"Nomad on " + n.name, n.agent.Log(), n.agent.Process},
		{"the Consul agent of " + n.name, n.consul().Log(), n.consul().Process},
	}
	for _, u := range []*unit{n.gate, n.renewer, n.heartbeat} {
		process, log := u.state()
		all = append(all, program{u.name, log, process})
	}
	return all
}

// coreWaits say how long each thread has been ready to run and had no core.
type coreWaits map[thread]time.Duration

type thread struct{ program, statFile string }

func (c *cluster) readCoreWaits() coreWaits {
	pids := map[string]int{"the test": os.Getpid(), "Consul's server": c.consul.Pid()}
	for _, n := range c.nodes {
		for _, p := range n.programs() {
			if p.process != nil {
				pids[p.name] = p.process.Pid()
			}
		}
	}
	waits := coreWaits{}
	for name, pid := range pids {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, file := range files {
			var ran, waited time.Duration
			text, _ := os.ReadFile(file) // the thread may have ended
			if _, err := fmt.Sscan(string(text), &ran, &waited); err == nil {
				waits[thread{name, file}] = waited
			}
		}
	}
	return waits
}

// since tells a starved machine from a fault of the product's. A violation fails the test either way.
func (w coreWaits) since(before coreWaits) string {
	if len(w) == 0 {
		return "This kernel does not say how long processes waited for a core."
	}
	var worst thread
	for t := range w {
		if w[t]-before[t] > w[worst]-before[worst] {
			worst = t
		}
	}
	waited := w[worst] - before[worst]
	text := fmt.Sprintf("During this fault the longest wait for a core was %.1f s in all, by a thread of %s.",
		waited.Seconds(), worst.program)
	if waited > time.Second {
		text += " THE MACHINE WAS STARVED, which may be the cause: repeat the seed on a quiet one."
	}
	return text
}

// A tally sums up the shards of a campaign.
type tally struct {
	mu            sync.Mutex
	faults, leave map[string][]time.Duration
	rulings       map[ruling]int
	// longest has the longest use of each excuse.
	longest    map[ruling]time.Duration
	violations int
}

func newTally() *tally {
	return &tally{
		faults: map[string][]time.Duration{}, leave: map[string][]time.Duration{},
		rulings: map[ruling]int{}, longest: map[ruling]time.Duration{},
	}
}

func (t *tally) addFault(kind string, took time.Duration, violations int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults[kind] = append(t.faults[kind], took)
	t.violations += violations
}

func (t *tally) addTimeToLeave(death string, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leave[death] = append(t.leave[death], took)
}

func (t *tally) addRulings(r ruling, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rulings[r] += count
}

func (t *tally) addExcuse(r ruling, lasted time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.longest[r] = max(t.longest[r], lasted)
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	section := func(title string, rows map[string][]time.Duration) (count int) {
		fmt.Fprintf(table, "\n%s\tcount\tmedian\tworst\n", title)
		for _, name := range slices.Sorted(maps.Keys(rows)) {
			times := slices.Sorted(slices.Values(rows[name]))
			fmt.Fprintf(table, "%s\t%d\t%.1f s\t%.1f s\n", name, len(times),
				times[len(times)/2].Seconds(), slices.Max(times).Seconds())
			count += len(times)
		}
		return count
	}
	faults := section("FAULT, WITH ITS RECOVERY", t.faults)
	section("TIME TO LEAVE DNS", t.leave)
	fmt.Fprint(table, "\nWHAT EACH POLL SHOWED OF EACH SERVICE\tcount\tlongest\tlimit\n")
	for _, r := range slices.Sorted(maps.Keys(t.rulings)) {
		times := "\t"
		if limit, isLimited := r.limit(); isLimited {
			times = fmt.Sprintf("%.1f s\t%g s", t.longest[r].Seconds(), limit.Seconds())
		}
		fmt.Fprintf(table, "%s\t%d\t%s\n", r, t.rulings[r], times)
	}
	_ = table.Flush() // it writes to memory
	return fmt.Sprintf("%s\n%d faults, %d violations", &out, faults, t.violations)
}
