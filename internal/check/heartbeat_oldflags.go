package check

// An upgrade keeps heartbeat.env as it is until the next set-up. A file from an earlier release lacks the flags
// --advertise, --server-grace and --client-grace. This file holds all that verify allows for that.

import (
	"bytes"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// withoutNewHeartbeatFlags returns the settings that a file is missing, less those that are missing only
// because an earlier release wrote the file. rateOldHeartbeatFlags says whether that matters.
func withoutNewHeartbeatFlags(missing []string, file node.File) []string {
	if bytes.Contains(file.Text, []byte("--advertise")) {
		return missing
	}
	return slices.DeleteFunc(missing, func(setting string) bool {
		flag, _, _ := strings.Cut(setting, " ")
		return flag == "--advertise" || flag == "--server-grace" || flag == "--client-grace"
	})
}

// oldHeartbeatDigest returns the digest of a heartbeat that has the current settings, but none of the new flags.
func oldHeartbeatDigest(in render.Input) string {
	in.Agent.MayRegisterAt = nil
	in.Agent.Consul.Grace = nil
	return in.HeartbeatDigest()
}

// rateOldHeartbeatFlags fails a heartbeat that cannot recognize the agent's services without --advertise.
func rateOldHeartbeatFlags(r row, p node.Plan, fix string) node.Finding {
	unadvertised := heartbeat.Agent{Local: p.Facts.Agent.Local, HostAddresses: p.Facts.Consul.HostAddresses}
	for _, s := range p.Facts.Agent.Services() {
		if !unadvertised.ListensAt(s.Listener, s.Endpoint) {
			return r.fail(fix, "it was started without --advertise, so after a reboot it would leave %s unchecked",
				s.Endpoint)
		}
	}
	return r.note(fix, "it has an earlier release's flags, so it goes by this host's addresses, "+
		"and ignores any failures_before_critical of Nomad's")
}
