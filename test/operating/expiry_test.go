package operating_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// row returns the row of the page's first table that starts with some words.
func row(t *testing.T, start string) string {
	t.Helper()
	_, rest, found := strings.Cut(rig.Read(t, filepath.Join(rig.Root(), "docs/operating.md")), "\n| "+start)
	rig.Equal(t, found, true)
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// count returns a duration as a whole number of units.
func count(d, unit time.Duration) int64 { return int64(d.Round(unit) / unit) }

// checkLives compares the page's table with what Nomad, Consul and healthcert have made by default.
func checkLives(t *testing.T, c *cluster) {
	notice := func(cert *x509.Certificate) string {
		return fmt.Sprintf("| %d days before |", count(cert.NotAfter.Sub(validity.Of(cert).NoticeAt()), day))
	}
	years := func(cert *x509.Certificate) string {
		return fmt.Sprintf("| %d year", count(time.Until(cert.NotAfter), year))
	}
	nodeCA, err := delegate.NewNodeCA(rig.Name(t, "node-1", policy.Health), time.Now())
	rig.Must(t, err)
	for start, cert := range map[string]*x509.Certificate{
		"the agent's certificate": c.client.nomad.Cert.Leaf(), "the agent CA": c.ca.Leaf(), "a [node CA]": nodeCA.Leaf(),
	} {
		rig.Contains(t, row(t, start), years(cert), notice(cert))
	}

	const asTheCA = "| as long as the agent CA"
	rig.Equal(t, c.client.signer(t).NotAfter, c.ca.Leaf().NotAfter)
	rig.Contains(t, row(t, "a [delegate]"), asTheCA, notice(c.client.signer(t)))

	identity := validity.Period{From: time.Now(), Until: certificate(t, c.client.Path(stateDir+"/consul/cert.pem")).NotAfter}
	rig.Contains(t, row(t, "an [identity]"), fmt.Sprintf("| %d days |", count(time.Until(identity.Until), day)), "| 56 hours before |")
	rig.Equal(t, identity.IsInLastThird(identity.Until.Add(-57*time.Hour)), false)
	rig.Equal(t, identity.IsInLastThird(identity.Until.Add(-55*time.Hour)), true)

	block, _ := pem.Decode([]byte(rig.Read(t, filepath.Join(c.page.Dir, "fleet.crl"))))
	crl, err := x509.ParseRevocationList(block.Bytes)
	rig.Must(t, err)
	rig.Equal(t, crl.NextUpdate, c.ca.Leaf().NotAfter)
	rig.Contains(t, row(t, "a [CRL]"), asTheCA)

	token := c.client.Sh(t, "consul acl token read -self -token-file "+tokenFile).Must(t)
	rig.Contains(t, token, "healthcert on node-2")
	rig.Lacks(t, token, "Expiration")
	rig.Contains(t, row(t, "the [heartbeat]"), "| unlimited |")
}

func TestTheLivesInVault(t *testing.T) {
	t.Parallel()
	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", rig.NewCA(t))
	der, err := vault.API().Get("/v1/pki/crl")
	rig.Must(t, err)
	crl, err := x509.ParseRevocationList([]byte(der))
	rig.Must(t, err)
	rig.Contains(t, row(t, "a [CRL]"), fmt.Sprintf(" %d hours from Vault", count(time.Until(crl.NextUpdate), time.Hour)))

	vault.EnableAuth(t, "approle", "approle")
	vault.Write(t, "auth/approle/role/node-1", rig.Fields{"token_ttl": "5m"})
	rig.Equal(t, fmt.Sprint(vault.Read(t, "auth/approle/role/node-1")["secret_id_ttl"]), "0")
	rig.Contains(t, row(t, "a Vault secret ID"), "| unlimited |")
}

func renewAgentCertificate(t *testing.T, c *cluster) {
	n := c.client
	rig.Throughout(t, "the client is in DNS", c.inDNS(n))
	ending := c.ca.Agent(t, "client.global.nomad", func(cert *x509.Certificate) {
		cert.NotBefore, cert.NotAfter = time.Now().Add(10*day-year), time.Now().Add(10*day)
	})
	rig.Write(t, n.nomad.KeyFile, rig.Read(t, ending.KeyFile))
	rig.Write(t, n.nomad.CertFile, rig.Read(t, ending.CertFile))
	n.Sh(t, "systemctl reload nomad").Must(t)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "warning"}, "expires in 9 days")
	n.Sh(t, "healthcert verify").Exits(t, 1, "expires in 9 days")

	steps := c.page.Steps(t, "Renew the agent's certificate")
	c.operator.Sh(t, steps.Next(t, atTheCA)).Must(t)
	n.Sh(t, steps.Next(t, onTheNode)).Must(t)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok"})
	awaitVerify(t, n.Sandbox)
}
