package gate

import (
	"crypto/tls"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

const (
	pollInterval = 500 * time.Millisecond
	// pollPatience is how long a refresh waits for each part. A part that takes longer is published by a later one.
	pollPatience = 100 * time.Millisecond
	// signalPatience is pollPatience for the refresh that a signal asks for.
	signalPatience = time.Second
)

// A part is a group of files that reloads on its own, so that a bad certificate cannot delay a revocation.
type part string

const (
	configPart      part = "config"
	credentialsPart part = "certificate"
	identityCAPart  part = "identity_ca"
	nodeCAPart      part = "node_ca"
	denyPart        part = "deny_list"
	crlPart         part = "crl"
)

// files follows each part; parts.go says how each is read.
type files struct {
	config              *watch.Value[*gateconfig.Settings]
	denied              *watch.Value[*revocation.DenyList]
	store               *watch.Value[*revocation.Store]
	creds               *watch.Value[*credentials]
	nodeCA, identityCAs *watch.Value[*signingCAs]
}

// content is the last good content of every part. A part keeps its pointer until its content
// changes, so two of these are equal if nothing has changed between them.
type content struct {
	config              *gateconfig.Settings
	denied              *revocation.DenyList
	store               *revocation.Store
	creds               *credentials
	nodeCA, identityCAs *signingCAs
}

// state is what requests see. A reload replaces it whole.
type state struct {
	rule *admit.Rule
	tls  *tls.Config
}

// load reads every part for the first time, however long that takes, so that no one is admitted before the
// revocations are known. A fault in the store or in a file of signing CAs is only logged, since the
// gate can serve the other identities without them. With nothing to fall back on, any other fault is an error.
func (g *Gate) load() error {
	if _, err := g.files.config.Load(); err != nil {
		return err
	}
	if _, err := g.files.creds.Load(); err != nil {
		return err
	}
	if _, err := g.files.denied.Load(); err != nil {
		return err
	}
	loadOrReport(g.files.store)
	loadOrReport(g.files.nodeCA)
	loadOrReport(g.files.identityCAs)
	g.partsConfig = g.files.config.Get()
	g.publish(false)
	return nil
}

func loadOrReport[T any](v *watch.Value[T]) {
	if _, err := v.Load(); err != nil {
		v.Report(err)
	}
}

// refresh loads the parts whose files have changed, or after a signal all of them.
func (g *Gate) refresh(signalled bool) {
	patience := pollPatience
	if signalled {
		g.log.Info("reloading on request")
		patience = signalPatience
	}
	refreshPart(g.files.config, patience, signalled)
	config := g.files.config.Get()
	readAll := signalled || config != g.partsConfig // a new config may name new files
	g.partsConfig = config

	refreshPart(g.files.denied, patience, readAll)
	refreshPart(g.files.store, patience, readAll)
	refreshPart(g.files.creds, patience, readAll)
	refreshPart(g.files.nodeCA, patience, readAll)
	refreshPart(g.files.identityCAs, patience, readAll)
	g.publish(signalled)
}

func refreshPart[T any](v *watch.Value[T], patience time.Duration, evenIfUnchanged bool) {
	if evenIfUnchanged {
		v.Invalidate()
	}
	_, _ = v.Refresh(patience) // the part reports its own faults
}

// publish lets requests see what has changed. With reconnect, the
// gate makes new connections to the agent even if nothing has.
func (g *Gate) publish(reconnect bool) {
	c := content{
		config:      g.files.config.Get(),
		denied:      g.files.denied.Get(),
		store:       g.files.store.Get(),
		creds:       g.files.creds.Get(),
		nodeCA:      g.files.nodeCA.Get(),
		identityCAs: g.files.identityCAs.Get(),
	}
	changed := c != g.published
	if changed || reconnect {
		agent := c.config.Agent
		g.upstream.use(&agentEndpoint{
			address: agent.Address.String(), timeout: agent.Timeout, tls: c.creds.client,
			fileEnds: c.creds.pair.Leaf().NotAfter.UTC().Format(time.RFC3339),
		})
	}
	if !changed {
		return
	}
	g.published = c
	anchors := pemfile.Pool(slices.Concat(c.creds.roots, c.identityCAs.certs, c.nodeCA.certs)...)
	g.state.Store(&state{
		rule: admit.NewRule(anchors, c.config.Gate.Allowed, *c.denied, storeRule{*c.store, c.config}),
		tls:  g.tlsConfig(c.creds.pair.TLS(), c.config.Agent),
	})
	g.stats.serving(c)
}
