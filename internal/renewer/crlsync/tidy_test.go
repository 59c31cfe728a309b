package crlsync_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheHeartbeatIsToldOfANodeWithOnlyAFormerSignersCRL(t *testing.T) {
	t.Parallel()
	n, s, further := newNode(t), newSource(t), newSource(t)
	dir := identitydir.Dir{Path: filepath.Join(n.dir, "consul")}
	n.extra = "}\nidentity \"consul\" {\n  role = \"health\""
	w, err := dir.Lock(t.Context())
	rig.Must(t, err)
	rig.Must(t, w.Write(identitydir.Identity{Pair: n.ca.Identity(t, rig.Name(t, "a", policy.Health)).Pair, Roots: n.ca.Chain}))
	w.Unlock()
	numbers := func(sources ...string) string {
		n.fetch(t, sources...)
		return dir.CRLs().Numbers
	}
	s.publish(n.ca.CRL(t, 7))
	rig.Equal(t, numbers(s.URL), "7")

	// The node moves to a new root, and its source does not.
	n.ca = rig.NewCA(t)
	rig.Equal(t, numbers(s.URL), identitydir.NoCurrentCRL)
	further.publish(n.ca.CRL(t, 1))
	rig.Equal(t, numbers(s.URL, further.URL), "1")
	s.publish(n.ca.CRL(t, 2))
	rig.Equal(t, numbers(s.URL), "2")

	// The source moves to a new signer, and the node does not. It has a time of grace.
	s.publish(rig.NewCA(t).CRL(t, 1))
	rig.Equal(t, numbers(s.URL), "2")
	records, err := filepath.Glob(filepath.Join(n.dir, revocation.StoreDir, "*.json"))
	rig.Must(t, err)
	aged := regexp.MustCompile(`"last_success":"\d+`).ReplaceAllString(rig.Read(t, records[0]), `"last_success":"2001`)
	rig.Must(t, os.WriteFile(records[0], []byte(aged), 0o600))
	rig.Equal(t, numbers(s.URL), identitydir.NoCurrentCRL)
	s.publish(n.ca.CRL(t, 3))
	rig.Equal(t, numbers(s.URL), "3")
}
