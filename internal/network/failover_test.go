package network_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

func TestFailover(t *testing.T) {
	var asked rig.Buffer
	start := func(name string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(&asked, name, " ")
			switch name {
			case "frozen":
				<-r.Context().Done()
			case "standby":
				_, port, _ := strings.Cut(r.Host, ":")
				http.Redirect(w, r, "http://127.0.0.11:"+port, http.StatusTemporaryRedirect)
			default:
				fmt.Fprint(w, name)
			}
		}))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	// Each case makes two requests.
	for servers, want := range map[string]struct{ asked, err string }{
		"good sealed":        {"good good", "<nil>"},
		"sealed frozen good": {"sealed frozen good good", "<nil>"},
		"sealed broken":      {"sealed broken sealed broken", "broken"},
		"broken standby":     {"broken standby broken standby", "broken"},
	} {
		t.Run(servers, func(t *testing.T) {
			var addresses []string
			for name := range strings.FieldsSeq(servers) {
				addresses = append(addresses, start(name))
			}
			url, before := fmt.Sprintf("http://servers.test:%d", rig.BehindOneName(t, addresses...)), asked.String()
			transport := &http.Transport{ResponseHeaderTimeout: time.Second}
			failover := network.NewFailover(transport)
			for range 2 {
				err := failover.Try(t.Context(), func() error {
					response, err := (&http.Client{Transport: transport}).Get(url)
					if err != nil {
						return network.ServerError{Err: err}
					}
					defer response.Body.Close()
					if name, _ := io.ReadAll(response.Body); string(name) != "good" {
						return network.ServerError{Err: errors.New(string(name))}
					}
					return nil
				})
				rig.Equal(t, fmt.Sprint(err), want.err)
			}
			rig.Equal(t, asked.String(), before+want.asked+" ")
		})
	}
}
