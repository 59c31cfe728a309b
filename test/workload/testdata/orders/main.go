// Command orders is the service of deploy/nomad/mutual-tls.nomad.hcl. It requires client certificates,
// and is unhealthy from a PUT of /sick until a DELETE of it.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/policy"
)

func main() {
	listen := flag.String("listen", "", "the address to serve at")
	pairFile := flag.String("cert-and-key", "", "the server's certificate and key")
	clientCA := flag.String("client-ca", "", "the CA of ordinary clients")
	guardCA := flag.String("guard-ca", "", "the CA of the confined identity")
	allow := flag.String("guard-allow", "", "the name of the confined identity")
	flag.Parse()

	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(must(os.ReadFile(*clientCA)))
	tlsConfig := &tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(*pairFile, *pairFile))},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    clients,
	}

	var sick atomic.Bool
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("PUT /sick", func(http.ResponseWriter, *http.Request) { sick.Store(true) })
	mux.HandleFunc("DELETE /sick", func(http.ResponseWriter, *http.Request) { sick.Store(false) })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})

	g := must(guard.New(guard.Config{CAFile: *guardCA, Allow: []policy.Name{must(policy.ParseName(*allow))}}))
	server := &http.Server{Addr: *listen, TLSConfig: g.TLSConfig(tlsConfig), Handler: g.Handler(mux, "/healthz")}
	log.Fatal(server.ListenAndServeTLS("", ""))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
