//go:build chaos

package chaos_test

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// oracleTimeout is how slow an answer may be and still show a healthy agent.
const oracleTimeout = 2 * time.Second

// An oracle asks an agent one question over and over, with the agent's own certificate and no code of healthcert's.
type oracle struct {
	mu sync.Mutex
	// goodSince is when the current unbroken row of good answers began, or zero after a bad answer.
	goodSince time.Time
	// asked is when the question was sent that was last answered, well or badly.
	asked time.Time
}

func (c *cluster) startOracle(n *node, o *oracle, what, query string) {
	transport := &http.Transport{TLSClientConfig: n.api().TLS, DialContext: n.api().From.Dial}
	asker := &http.Client{Transport: transport, Timeout: oracleTimeout}
	c.background.Go(func() {
		defer asker.CloseIdleConnections()
		c.every(2*pollInterval, func() {
			asked := time.Now()
			err := get(asker, "https://"+n.listenAddress()+"/v1/agent/health"+query)
			o.mu.Lock()
			defer o.mu.Unlock()
			o.asked = asked
			if err == nil && o.goodSince.IsZero() {
				o.goodSince = time.Now()
				c.timeline.add("oracle: %s is %s", n.name, what)
			} else if err != nil && !o.goodSince.IsZero() {
				o.goodSince = time.Time{}
				c.timeline.add("oracle: %s is not %s: %v", n.name, what, err)
			}
		})
	})
}

func get(asker *http.Client, url string) error {
	response, err := asker.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s", response.Status, body)
	}
	return err
}

// goodFor returns for how long the agent had been well at a past moment, which is
// zero or less if it was not. That is known only once a later question has its answer.
func (o *oracle) goodFor(at time.Time) (d time.Duration, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.goodSince.IsZero() {
		d = at.Sub(o.goodSince)
	}
	return d, o.asked.After(at)
}

// wellFor returns a check that the agent has been well for so long.
func (o *oracle) wellFor(least time.Duration) func() error {
	return func() error {
		if goodFor, _ := o.goodFor(time.Now()); goodFor <= least {
			return fmt.Errorf("it has been well for only %s", goodFor)
		}
		return nil
	}
}
