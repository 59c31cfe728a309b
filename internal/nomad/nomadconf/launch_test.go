package nomadconf_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/test/rig"
)

// A real Nomad runs behind a script, and its /v1/agent/self gives the expected values.
func TestTheProcessShowsNomadsRealSettings(t *testing.T) {
	t.Parallel()
	nomad, dir, consul := rig.NewNomad(t, rig.NomadOptions{}), rig.Dir(t), rig.Addr(t)
	rig.Write(t, filepath.Join(nomad.ConfigDir, "overruled.hcl"), `bind_addr = "127.0.0.9"`)
	rig.Write(t, filepath.Join(nomad.ConfigDir, "nomad.env"), "CONSUL_TLS_SERVER_NAME=unused")
	rig.Write(t, filepath.Join(dir, "ca.pem"), rig.Read(t, nomad.CAFile))
	rig.Write(t, filepath.Join(dir, "etc", "second.hcl"), `consul { tags = ["second"] } tls { ca_file = "ca.pem" }`)
	nomad.Process = rig.Command("sh", "-c", `"$@"; exit`, "sh", rig.Peer(t, "nomad"), "agent",
		"-config", nomad.ConfigDir, "-log-level", "warn", "--config=etc/second.hcl",
		"-bind", "127.0.0.1", "-client", "-node=by-flag", "-consul-token", "hunter2",
		"-consul-address="+consul, "-consul-client-service-name", "workers", "-consul-auto-advertise=false",
	).In(dir).With("CONSUL_HTTP_TOKEN=hunter2", "OTHER=hunter2", "CONSUL_HTTP_SSL_VERIFY=false").Start(t)
	nomad.Await(t, "Nomad answers", nomad.API().Answers("/v1/agent/self"))
	body, err := nomad.API().Get("/v1/agent/self")
	rig.Must(t, err)
	var self struct {
		Config struct {
			NodeName, BindAddr string
			Client             struct{ Enabled bool }
			Consuls            []struct {
				Addr, ClientServiceName  string
				Tags                     []string
				AutoAdvertise, VerifySSL bool
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(body), &self))

	launch, err := nomadconf.LaunchOf(nomad.Pid())
	rig.Must(t, err)
	rig.Lacks(t, fmt.Sprint(launch), "hunter2")
	got, err := launch.Load()
	rig.Must(t, err)
	want, wantConsul := self.Config, self.Config.Consuls[0]
	rig.Equal(t,
		fmt.Sprintln(got.Name, got.BindHost, got.Client, got.Consul.Access.Address, got.Consul.ClientService,
			got.Consul.Tags, got.Consul.AutoAdvertise, !got.Consul.Access.SkipVerify),
		fmt.Sprintln(want.NodeName, want.BindAddr, want.Client.Enabled, wantConsul.Addr, wantConsul.ClientServiceName,
			wantConsul.Tags, wantConsul.AutoAdvertise, wantConsul.VerifySSL))
	rig.Equal(t, got.Name+" "+got.TLS.CAFile+got.Consul.Access.ServerName, "by-flag "+filepath.Join(dir, "ca.pem"))

	_, err = nomadconf.LaunchOf(rig.Command("sleep", "600").Start(t).Pid())
	rig.Equal(t, err, nomadconf.ErrNoAgent)
}

func TestTheRegionIsFollowedAndDevModeIsNamed(t *testing.T) {
	args := []string{"-config", rig.Write(t, filepath.Join(t.TempDir(), "nomad.hcl"), client), "-region", "east"}
	launch, err := nomadconf.ParseLaunch(args, nil, "/")
	rig.Must(t, err)
	agent, err := launch.Load()
	rig.Must(t, err)
	rig.Equal(t, agent.Region.String(), "east")
	_, err = nomadconf.ParseLaunch(append(args, "-dev-connect"), nil, "/")
	rig.Fails(t, err, "-dev-connect")
}

func TestALinkOfNomadsUserLeadsToNoFileOfRoots(t *testing.T) {
	rig.NeedRoot(t)
	dir := rig.Dir(t)
	secret, link := rig.Write(t, filepath.Join(rig.Dir(t), "secret"), client), filepath.Join(dir, "nomad.hcl")
	rig.Must(t, os.Chmod(secret, 0o600))
	rig.Must(t, os.Symlink(secret, link))
	_, err := nomadconf.Launch{Config: []string{dir}}.Load()
	rig.Must(t, err)
	rig.Must(t, os.Lchown(link, 64010, 64010))
	_, err = nomadconf.Launch{Config: []string{dir}}.Load()
	rig.Fails(t, err, link)
}

// hugeConfigs each fill the size limit with one thing, which takes minutes if the work grows faster than the file.
func hugeConfigs() map[string]string {
	fill := func(before, repeated, after string) string {
		return before + strings.Repeat(repeated, (int(readfile.MaxConfig)-1000)/len(repeated)) + after
	}
	half := strings.Repeat("a ", int(readfile.MaxConfig)/5)
	return map[string]string{
		"labels":           fill(client, "a ", "{}"),
		"labels with keys": client + half + "{" + strings.Repeat("b=1\n", len(half)/4) + "}",
		"blocks":           fill(client, `consul { tags = "a" }`+"\n", ""),
		"one list":         fill(client+"consul { tags = [", "1,", "] }"),
		"a repeated list":  fill(client+"consul {", "tags = [1]\n", "}"),
		"JSON": fill(`{"bind_addr": "127.0.0.1", "client": {"enabled": true}, "a": [`,
			`{"a": {"b": {}}},`, "{}]}"),
	}
}

func TestAHugeConfigIsRead(t *testing.T) {
	for name, text := range hugeConfigs() {
		t.Run(name, func(t *testing.T) {
			agent, err := load(t, text)
			rig.Must(t, err)
			rig.Equal(t, agent.Client, true)
		})
	}
}
