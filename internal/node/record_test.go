package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestFormat1IsUpgraded(t *testing.T) {
	const agent = `"nomad_config": ["/etc/nomad.d"], `
	for fields, want := range map[string]string{
		agent + `"checker": "http", "relay_listen": "a:1"`: "[{http consul [] a:1}] {  } []",
		agent + `"checker": "prometheus"`:                  "[{prometheus prometheus [] }] {  } []",
		`"checker": "haproxy", "gates": ["a:1"]`:           "[{haproxy haproxy [a:1] }] {  } []",
		`"checker": "jwks", "jwks": {"listen": "a:1"}`:     "[{jwks jwks [] a:1}] {  } []",
		agent + `"checker": "consul-http", "files": ["/relay.env", "/c/our.json", "/n/zz.hcl"]`: "[] " +
			"{consul-http /c/our.json /n/zz.hcl} [/relay.env]",
		agent + `"checker": "consul", "stand_in": "/c/our.json"`: "[{consul consul [] }] { /c/our.json } []",
	} {
		dir := t.TempDir()
		rig.Write(t, recordPath(dir), `{"format": 1, `+fields+`}`)
		r, err := ReadRecord(dir, nil)
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint(r.Checkers, r.Migration, r.Files), want)
	}
}

func TestABadRecordIsRefused(t *testing.T) {
	dir, good := t.TempDir(), `{"format": 2}`
	good += strings.Repeat(" ", int(readfile.MaxConfig)-len(good))
	for text, says := range map[string]string{
		good[:5]:        "is damaged",
		good + " ":      "over the limit of 1 MiB",
		`{"format": 3}`: "upgrade healthcert",
		`{"format": 2, "checkers": [{"kind": "nagios"}]}`: "unknown checker",
	} {
		path := rig.Write(t, recordPath(dir), text)
		_, err := ReadRecord(dir, nil)
		rig.Fails(t, err, path, says)
	}
	rig.Write(t, recordPath(dir), good)
	_, err := ReadRecord(dir, nil)
	rig.Must(t, err)
}

// A record that can be read is written back with nothing lost.
func FuzzReadRecord(f *testing.F) {
	f.Add(`{"format":1,"nomad_config":["/etc/nomad.d"],"checker":"consul","files":["/a b"],"up":true}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := rig.Write(t, recordPath(dir), text)
		first, err := ReadRecord(dir, nil)
		if err != nil {
			rig.Contains(t, err.Error(), path)
			return
		}
		rig.Write(t, path, first.encode())
		second, err := ReadRecord(dir, nil)
		rig.Must(t, err)
		rig.Equal(t, string(second.encode()), string(first.encode()))
	})
}
