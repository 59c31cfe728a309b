//go:build chaos

package chaos_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"

	"github.com/healthcert/healthcert/test/rig"
)

// The units of the checker consul. To systemctl, the package's other units are stopped and disabled.
const (
	gateUnit      = "healthgate.service"
	renewerUnit   = "healthcert.service"
	heartbeatUnit = "healthprobe-heartbeat.service"
)

// metricsAddress is where each node's heartbeat serves its metrics.
const metricsAddress = "127.0.0.1:4653"

// startSystemd supervises the node's units, which are stopped at first, and answers testdata/systemctl.
func (c *cluster) startSystemd(n *node) {
	// The heartbeat runs as its packaged user. The gate runs as root, and so needs no copier for the agent's key.
	heartbeat := func(flags string) rig.Cmd {
		script := "set -a; [ ! -e " + heartbeatEnv + " ] || . " + heartbeatEnv + "\n"
		if c.defect != nil {
			script += "CONSUL_HTTP_ADDR=" + c.startDefectiveProxy(n) + "\n"
		}
		script += `eval "exec setpriv --reuid healthprobe --regid healthprobe --clear-groups --pdeathsig keep ` +
			`healthprobe heartbeat ` + flags + ` $HEALTHPROBE_ARGS"`
		return n.command("sh", "-c", script)
	}
	n.gate = c.supervise(n, gateUnit, n.command("healthgate"), nil)
	n.renewer = c.supervise(n, renewerUnit, n.healthcert("renew"), nil)
	afterStop := heartbeat("--clear")
	n.heartbeat = c.supervise(n, heartbeatUnit, heartbeat("--metrics-listen "+metricsAddress), &afterStop)

	rig.Peer(c.t, "curl")
	socket, err := net.Listen("unix", n.path("/run/systemd/private"))
	rig.Must(c.t, err)
	c.serve(socket, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		line, err := io.ReadAll(r.Body)
		if err != nil || n.systemctl(strings.Fields(string(line))) != nil {
			w.WriteHeader(http.StatusConflict)
		}
	}))
}

// unit returns the node's unit of that name, or nil.
func (n *node) unit(name string) *unit {
	return map[string]*unit{gateUnit: n.gate, renewerUnit: n.renewer, heartbeatUnit: n.heartbeat}[name]
}

// systemctl carries out one command line, and prints nothing.
func (n *node) systemctl(args []string) error {
	verbs := []string{args[0]}
	if slices.Contains(args, "--now") {
		verbs = append(verbs, map[string]string{"enable": "start", "disable": "stop"}[args[0]])
	}
	var errs []error
	for _, name := range args[1:] {
		if strings.HasPrefix(name, "--") {
			continue
		}
		for _, verb := range verbs {
			if u := n.unit(name); u != nil {
				errs = append(errs, u.obey(verb))
			} else if !slices.Contains([]string{"show", "stop", "disable", "try-restart"}, verb) {
				errs = append(errs, fmt.Errorf("cannot %s %s", verb, name))
			}
		}
	}
	return errors.Join(errs...)
}

// obey carries out one of systemctl's verbs.
func (u *unit) obey(verb string) error {
	switch verb {
	case "show":
	case "enable", "disable":
		u.enabled.Store(verb == "enable")
	case "is-enabled":
		if !u.enabled.Load() {
			return fmt.Errorf("%s is disabled", u.name)
		}
	case "is-active":
		return u.isReady()
	case "start":
		u.start()
		return retry(patience, u.isReady)
	case "stop":
		u.stop()
	case "try-restart":
		if u.isReady() == nil {
			u.restart()
			return retry(patience, u.isReady)
		}
	case "reload":
		if err := u.isReady(); err != nil {
			return err
		}
		u.signal(syscall.SIGHUP)
	default:
		u.cluster.t.Errorf("the stand-in for systemctl lacks the verb %q", verb)
	}
	return nil
}
