// Command orders is the application in the pods: a gRPC server that requires
// client certificates and is its own gate. SIGUSR1 turns SERVING off and on.
//
// Under other names it is the few tools that the test's images need: toggle
// sends that signal to the server, cat and cp do as usual, pidof prints the ID of
// the process with a name, and any other name waits.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/guard/grpcguard"
	"github.com/healthcert/healthcert/policy"
)

func main() {
	switch filepath.Base(os.Args[0]) {
	case "orders":
		serve()
	case "toggle":
		check(syscall.Kill(pidOf("orders"), syscall.SIGUSR1))
	case "pidof":
		fmt.Print(pidOf(os.Args[1]))
	case "cat":
		must(os.Stdout.Write(must(os.ReadFile(os.Args[1]))))
	case "cp":
		check(os.WriteFile(filepath.Join(os.Args[2], filepath.Base(os.Args[1])), must(os.ReadFile(os.Args[1])), 0o755))
	default:
		time.Sleep(24 * time.Hour)
	}
}

func pidOf(name string) int {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/comm")) {
		if comm, _ := os.ReadFile(path); string(comm) == name+"\n" {
			return must(strconv.Atoi(filepath.Base(filepath.Dir(path))))
		}
	}
	log.Fatalf("no process is named %s", name)
	return 0
}

func serve() {
	const dir = "/etc/orders/tls/"
	base := &tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(dir+"tls.crt", dir+"tls.key"))},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    x509.NewCertPool(),
	}
	base.ClientCAs.AppendCertsFromPEM(must(os.ReadFile(dir + "ca.crt")))
	prober := must(policy.ParseName("healthcert://orders.shop.global.nomad/health"))
	server := must(grpcguard.NewServer(guard.Config{CAFile: dir + "ca.crt", Allow: []policy.Name{prober}}, base))
	status := health.NewServer()
	healthpb.RegisterHealthServer(server, status)
	reflection.Register(server)

	toggles := make(chan os.Signal, 1)
	signal.Notify(toggles, syscall.SIGUSR1)
	go func() {
		for range toggles {
			status.Shutdown()
			<-toggles
			status.Resume()
		}
	}()
	check(server.Serve(must(net.Listen("tcp", ":8443"))))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
