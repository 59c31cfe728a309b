package node

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// desire runs the pure part of a command on a node that exists only in memory, and that has the State have.
func desire(t *testing.T, have State, r Request, tweak func(*Facts)) (State, error) {
	t.Helper()
	r.ConfigPath, r.StateDir = "/etc/hc/healthcert.hcl", "/state"
	at := nomad.Endpoints{HTTP: network.HostPort{Host: "10.0.0.1", Port: 4646}}
	name := rig.Name(t, cmp.Or(r.Node, "web-1"), policy.Health)
	f := Facts{Have: have, Loopback: "127.0.0.1", AgentFacts: AgentFacts{Name: name, Agent: nomadconf.Agent{
		Name: "web-1", Region: nomad.RegionOf(name), Server: true, Local: at, Advertised: at,
		TLS: nomadconf.TLS{CAFile: "/tls/ca.pem", CertFile: "/tls/cert.pem", KeyFile: "/tls/key.pem"},
	}}}
	f.Groups = map[render.Kind]string{
		render.Consul: "probe", render.HTTP: "probe", render.JWKS: "probe", render.Prometheus: "prom",
	}
	if tweak != nil {
		tweak(&f)
	}
	s := Spec{
		Request: r, Stored: Stored{have.Config, have.ConfigFile.Text, have.Record},
		HasAgent: r.AgentCA == "", ManagesUnits: r.Goal != Provision,
	}
	s, err := s.withDefaults(f)
	if err != nil {
		return State{}, err
	}
	return Desire(s, f)
}

// outline returns each checker with its identity and group, the files and the units.
func outline(s State) string {
	var checkers, files, units []string
	for _, c := range s.Record.Checkers {
		checkers = append(checkers, fmt.Sprintf("%s/%s/%s", c.Kind, c.Identity, identityIn(s.Config, c.Identity).Group))
	}
	for _, f := range s.Files {
		files = append(files, filepath.Base(f.Path))
	}
	for _, unit := range sortedKeys(s.Units) {
		units = append(units, strings.TrimSuffix(strings.TrimPrefix(string(unit), "healthprobe-"), ".service"))
	}
	return fmt.Sprint(checkers, files, units)
}

func up(kinds ...render.Kind) Request { return Request{Goal: Up, Kinds: kinds} }

func down(kinds ...render.Kind) Request { return Request{Goal: Down, Kinds: kinds} }

func withConsul(f *Facts) { f.ConsulSign = "a Consul agent answers" }

func TestDesire(t *testing.T) {
	const base = "healthcert healthgate"
	balancer := Request{Goal: Up, AgentCA: "/tls/ca.pem", Gates: []string{"10.0.0.2:4649"}}
	three := balancer
	three.Kinds = []render.Kind{render.HAProxy, render.Prometheus, render.JWKS}
	for name, c := range map[string]struct {
		// earlier are run first, with no sign of Consul.
		earlier []Request
		request Request
		tweak   func(*Facts)
		want    string
	}{
		"no flag and no Consul": {nil, up(), nil, "[http/consul/probe] [relay.env] [" + base + " relay]"},
		"no flag beside Consul": {
			nil, up(), withConsul, "[consul/consul/probe] [heartbeat.env] [" + base + " heartbeat]"},
		"bootstrap starts nothing": {
			nil, Request{Goal: Provision}, withConsul, "[consul/consul/probe] [heartbeat.env] []"},
		"a Consul that comes later is added": {
			[]Request{up()}, up(), withConsul,
			"[http/consul/probe consul/consul/probe] [relay.env heartbeat.env] [" + base + " heartbeat relay]"},
		"but not if the operator chose http": {
			[]Request{up(), up(render.HTTP)}, up(), withConsul, "[http/consul/probe] [relay.env] [" + base + " relay]"},
		"nor once the operator has removed consul": {
			[]Request{up(), up(render.Consul), down(render.Consul)}, up(), withConsul,
			"[http/consul/probe] [relay.env] [" + base + " relay]"},
		"other users get other identities": {
			nil, up(render.HAProxy, render.HTTP, render.Prometheus), nil,
			"[haproxy/haproxy/ http/consul/probe prometheus/prometheus/prom] " +
				"[haproxy.cfg relay.env prometheus.yml] [" + base + " relay]"},
		"the first checker keeps its identity": {
			[]Request{up(render.HAProxy)}, up(render.Consul, render.HTTP), nil,
			"[haproxy/consul/ consul/healthprobe/probe http/healthprobe/probe] " +
				"[haproxy.cfg heartbeat.env relay.env] [" + base + " heartbeat relay]"},
		"--group is for the checker named": {
			[]Request{up(render.HTTP)}, Request{Goal: Up, Kinds: []render.Kind{render.Blackbox}, Group: "box"}, nil,
			"[http/consul/probe blackbox/blackbox/box] [relay.env blackbox.yml] [" + base + " relay]"},
		"or else for the first": {
			[]Request{up(render.HTTP, render.Prometheus)}, Request{Goal: Up, Group: "own"}, nil,
			"[http/consul/own prometheus/prometheus/prom] [relay.env prometheus.yml] [" + base + " relay]"},
		"an identity that nothing read takes a new checker's group": {
			[]Request{up(render.Consul), down(render.Consul), up(render.Prometheus)}, up(render.HTTP),
			func(f *Facts) { f.Have.Config.Identities[0].Group = "prom" },
			"[prometheus/prometheus/prom http/consul/probe] [prometheus.yml relay.env] [" + base + " relay]"},
		"a host with no agent": {nil, balancer, nil, "[haproxy/haproxy/] [haproxy.cfg] [healthcert]"},
		"with three checkers": {
			nil, three, nil, "[haproxy/haproxy/ prometheus/prometheus/prom jwks/jwks/probe] " +
				"[haproxy.cfg prometheus.yml jwks.env] [healthcert jwks jwks.socket]"},
		"the timer takes the renewer's place": {
			nil, up(), func(f *Facts) { f.Have.Units = map[Unit]UnitState{RenewTimer: {true, true}} },
			"[http/consul/probe] [relay.env] [healthcert-renew.timer healthgate relay]"},
		"down removes one checker": {
			[]Request{up(render.Consul, render.JWKS)}, down(render.JWKS), nil,
			"[consul/consul/probe] [heartbeat.env] [" + base + " heartbeat]"},
		"the gate outlasts the last checker": {
			[]Request{up(render.HTTP)}, down(render.HTTP), nil, "[] [] [" + base + "]"},
		"down keeps the choices": {[]Request{up(render.HTTP)}, down(), nil, "[http/consul/probe] [] []"},
		"a purge keeps nothing":  {[]Request{up(render.HTTP)}, Request{Goal: Purge}, nil, "[] [] []"},
	} {
		t.Run(name, func(t *testing.T) {
			var have State
			for _, r := range c.earlier {
				var err error
				have, err = desire(t, have, r, nil)
				rig.Must(t, err)
			}
			before := fmt.Sprint(have)
			want, err := desire(t, have, c.request, c.tweak)
			rig.Must(t, err)
			rig.Equal(t, outline(want), c.want)
			rig.Equal(t, fmt.Sprint(have), before)
		})
	}
}

func TestDesireRefuses(t *testing.T) {
	nodeCA := func(f *Facts) { f.Issuer.IsNodeCA = true }
	asking := func(gate string, kinds ...render.Kind) Request {
		return Request{Goal: Up, Kinds: kinds, Gates: []string{gate}}
	}
	listening := func(kinds ...render.Kind) Request {
		return Request{Goal: Up, Kinds: kinds, RelayListen: "127.0.0.1:99"}
	}
	remote := func(kind render.Kind) Request {
		return Request{Goal: Up, AgentCA: "/ca.pem", Kinds: []render.Kind{kind}}
	}
	operators := func(f *Facts) { f.Unrecorded = []File{{"/etc/hc/haproxy.cfg", []byte("# mine")}} }
	for says, c := range map[string]struct {
		refused, control Request
		tweak            func(*Facts)
	}{
		"only this node's gate trusts a node CA": {
			asking("10.0.0.2:4649", render.HAProxy), asking("10.0.0.1:4649", render.HAProxy), nodeCA},
		"ask only this node's gate": {
			asking("10.0.0.2:4649", render.HTTP), asking("10.0.0.2:4649", render.HTTP, render.JWKS), nil},
		"both http and jwks": {
			listening(render.HTTP, render.JWKS), listening(render.Consul, render.JWKS), nil,
		},
		"needs an agent on this host": {remote(render.Consul), remote(render.Blackbox), nil},
		"never edits your files":      {up(render.HAProxy), up(render.Blackbox), operators},
	} {
		_, err := desire(t, State{}, c.refused, c.tweak)
		rig.Fails(t, err, says)
		_, err = desire(t, State{}, c.control, c.tweak)
		rig.Must(t, err)
	}
}

func TestDesiredConfig(t *testing.T) {
	allowing := func(values ...string) Request {
		allow, err := ParseAllow(values)
		rig.Must(t, err)
		return Request{Goal: Up, Allow: allow}
	}
	have, err := desire(t, State{}, allowing("health=lb-1", "health=lb-2", "metrics=prom"), nil)
	rig.Must(t, err)
	for _, c := range []struct {
		request    Request
		has, lacks []string
	}{
		{up(), []string{"lb-1", "lb-2", "prom"}, []string{"on_renew", "reuse_key"}},
		{allowing("health=lb-2"), []string{"lb-2", "prom"}, []string{"lb-1"}},
		{allowing("health="), []string{"prom"}, []string{"lb-1", "lb-2", `allow "health"`}},
		{up(render.HAProxy), []string{`["systemctl", "try-reload-or-restart", "haproxy"]`}, []string{"reuse_key"}},
		{up(render.Blackbox), []string{"reuse_key"}, []string{"on_renew"}},
	} {
		want, err := desire(t, have, c.request, nil)
		rig.Must(t, err)
		rig.Contains(t, string(want.ConfigFile.Text), c.has...)
		rig.Lacks(t, string(want.ConfigFile.Text), c.lacks...)
	}
}

func TestWhichTokenGoesWhere(t *testing.T) {
	const own, recorded, other = "10.0.0.7:8500", "10.0.0.8:8500", "10.0.0.9:8500"
	atRecorded := map[string]string{"CONSUL_HTTP_ADDR": recorded}
	for _, c := range []struct {
		goal     Goal
		recorded map[string]string
		nomads   string
		want     string
	}{
		{Up, nil, "", "[127.0.0.1:8500 heartbeat's 127.0.0.1:8500 operator's]"},
		{Up, nil, "http://" + own, "[" + own + " heartbeat's " + own + " operator's]"},
		{Up, atRecorded, recorded, "[" + recorded + " heartbeat's " + recorded + " operator's]"},
		{Up, atRecorded, other, "[" + other + " heartbeat's]"},
		{Up, map[string]string{"CONSUL_HTTP_ADDR": "https://" + recorded}, recorded, "[" + recorded + " heartbeat's]"},
		{Inspect, atRecorded, other, "[" + recorded + " heartbeat's " + recorded + " operator's]"},
		{Down, atRecorded, other, "[" + recorded + " heartbeat's " + recorded + " operator's]"},
		{Inspect, nil, other, "[" + other + " ]"},
		{Down, nil, "", "[" + own + " heartbeat's " + own + " operator's]"},
	} {
		s := Spec{Request: Request{Goal: c.goal, ConsulTokenFile: "heartbeat's"}}
		s.Stored.Consul = c.recorded
		var got []string
		operators := consul.Options{Address: own, Token: "operator's"}
		for _, way := range chooseConsulAccess(s, consul.Options{Address: c.nomads}, operators).Ways {
			got = append(got, way.Endpoint(), way.Token+way.TokenFile)
		}
		rig.Equal(t, fmt.Sprint(got), c.want)
	}
}
