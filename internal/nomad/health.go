package nomad

import (
	"encoding/json"
	"slices"
	"strings"
)

// Complaint returns what an unhealthy agent says in the body of its health route, such
// as "No cluster leader". It returns "" for a healthy agent's body, and for any other.
func Complaint(body []byte) string {
	type part struct {
		OK      bool
		Message string
	}
	var health struct{ Server, Client part }
	_ = json.Unmarshal(body, &health) // another body leaves no message
	var complaints []string
	for _, p := range []part{health.Server, health.Client} {
		if !p.OK && p.Message != "" {
			complaints = append(complaints, p.Message)
		}
	}
	return strings.Join(slices.Compact(complaints), "; ")
}

// IsAboutLeader reports whether a Complaint means that a server has no leader. Nomad has several wordings, and no code.
func IsAboutLeader(complaint string) bool { return strings.Contains(complaint, "leader") }
