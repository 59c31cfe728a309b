package record_test

import (
	"testing"

	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/test/rig"
)

const stored = `{
  "format": 1,
  "nomad_config": [
    "/etc/nomad.d"
  ],
  "checker": "consul-http",
  "consul_config_dir": "/etc/consul.d",
  "consul_token_file": "/etc/token",
  "relay_listen": "127.0.0.1:7001",
  "nomad_name": "web-1",
  "files": [
    "/etc/healthcert/relay.env"
  ]
}
`

func TestTheStoredFormatIsReadAndWrittenUnchanged(t *testing.T) {
	dir := t.TempDir()
	r, err := record.Read(dir)
	rig.Must(t, err)
	rig.Equal(t, r.Exists(), false)

	rig.Write(t, record.Path(dir), stored)
	r, err = record.Read(dir)
	rig.Must(t, err)
	rig.Equal(t, r.Exists(), true)
	rig.Equal(t, r.Checker, checker.ConsulHTTP)
	text, err := r.Encode()
	rig.Must(t, err)
	rig.Equal(t, string(text), stored)
}

func TestADamagedOrNewerRecordIsRefused(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{stored[:20]: "is damaged", `{"format": 2}`: "upgrade healthcert"} {
		path := rig.Write(t, record.Path(dir), text)
		_, err := record.Read(dir)
		rig.Fails(t, err, path, want)
	}
}
