package grpcguard_test

import (
	"crypto/tls"
	"log"
	"net"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/guard/grpcguard"
	"github.com/healthcert/healthcert/policy"
)

func Example() {
	// The server has this config already, with its certificate and its client CAs.
	tlsConfig := &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}

	prober, err := policy.ParseName("healthcert://orders.shop.global.nomad/health")
	if err != nil {
		log.Fatal(err)
	}
	// This takes the place of grpc.NewServer(grpc.Creds(credentials.NewTLS(tlsConfig))).
	server, err := grpcguard.NewServer(guard.Config{CAFile: "/etc/tls/ca.crt", Allow: []policy.Name{prober}}, tlsConfig)
	if err != nil {
		log.Fatal(err)
	}
	healthpb.RegisterHealthServer(server, health.NewServer())

	listener, err := net.Listen("tcp", ":8443")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(listener))
}
