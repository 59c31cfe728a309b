// Command floor is the least that a Go program must do for one check.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	dir, address := os.Args[1], os.Args[2]
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(dir + "/ca.pem")))
	pair := must(tls.LoadX509KeyPair(dir+"/cert.pem", dir+"/key.pem"))
	conn := must(tls.Dial("tcp", address, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, ServerName: "server.global.nomad"}))
	must(conn.Write([]byte("GET /v1/agent/health HTTP/1.1\r\nHost: gate\r\n\r\n")))
	if !strings.Contains(must(bufio.NewReader(conn).ReadString('\n')), " 200 ") {
		os.Exit(2)
	}
}
