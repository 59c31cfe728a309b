package webui_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	tlsErrorPage = "about:neterror?e=nssFailure2"
	body         = "//body"
	jobsLink     = "//aside//a[normalize-space()='Jobs']"
)

func (o operator) openBrowser(t *testing.T, replacements ...string) *browser {
	t.Helper()
	for _, program := range []string{"firefox", "certutil", "pk12util"} {
		rig.Peer(t, program)
	}
	// HOME is the page's directory, and these would lead out of it.
	command := o.Command(t, "Open the web UI", replacements...).With("XDG_CONFIG_HOME=", "XDG_CACHE_HOME=", "XDG_DATA_HOME=")
	return startBrowser(t, command)
}

func (c *cluster) testWebUI(t *testing.T) {
	rig.NeedRoot(t)
	t.Parallel()
	jobsURL := fmt.Sprintf("https://server.global.nomad:%d/ui/jobs", c.HTTP)

	t.Run("lists the jobs once the operator has signed in", func(t *testing.T) {
		alice := c.newOperator(t)
		alice.getCertificate(t)
		b := alice.openBrowser(t)

		b.click(t, jobsLink)
		rig.Lacks(t, b.awaitText(t, body, "Not Authorized"), jobName)

		b.click(t, "//a[contains(@href, '/settings/tokens')]")
		b.click(t, "//button[contains(., 'Sign Out')]") // of the anonymous token
		b.typeInto(t, "//input[starts-with(@placeholder, 'XXXXXXXX-')]", c.readToken)
		b.click(t, "//button[contains(., 'Sign in')]")
		b.awaitText(t, body, "alice")
		b.click(t, jobsLink)
		b.awaitText(t, "//table/tbody", jobName)

		profiles := func() int {
			found, err := filepath.Glob(alice.file("firefox.*"))
			rig.Must(t, err)
			return len(found)
		}
		rig.Equal(t, profiles(), 1)
		b.quit(t)
		rig.Equal(t, profiles(), 0)
	})

	t.Run("does not load from a server that the profile does not trust", func(t *testing.T) {
		alice := c.newOperator(t)
		alice.getCertificate(t)
		b := alice.openBrowser(t, "-i nomad-agent-ca.pem", "-i "+rig.NewCA(t).CertFile)
		rig.Fails(t, b.open(jobsURL), "insecure certificate")
		b.quit(t)
	})

	t.Run("does not load without the certificate", func(t *testing.T) {
		alice := c.newOperator(t)
		alice.getCertificate(t)
		b := alice.openBrowser(t, "pk12util ", "# pk12util ")
		rig.Fails(t, b.open(jobsURL), tlsErrorPage)
		c.Await(t, "Nomad says why", c.Logged("client didn't provide a certificate"))
		b.quit(t)
	})

	t.Run("does not load with an expired certificate", func(t *testing.T) {
		alice := c.newOperator(t)
		cert := alice.getCertificate(t, "+8 hours", "+2 seconds")
		time.Sleep(time.Until(cert.Leaf().NotAfter.Add(time.Second)))
		b := alice.openBrowser(t)
		rig.Fails(t, b.open(jobsURL), tlsErrorPage)
		b.quit(t)

		// Firefox does not even offer such a certificate, so another client shows that Nomad refuses it.
		_, err := c.As(cert).Get("/ui/")
		rig.Fails(t, err)
		c.Await(t, "Nomad says why", c.Logged("certificate has expired"))
	})
}
