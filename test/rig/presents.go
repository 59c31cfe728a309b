package rig

import (
	"crypto/tls"
	"fmt"
)

// Presents returns a check that the server at address presents the wanted certificate.
func Presents(address string, client *tls.Config, want Cert) func() error {
	return func() error {
		conn, err := tls.Dial("tcp", address, client)
		if err != nil {
			return err
		}
		defer conn.Close()
		if got := conn.ConnectionState().PeerCertificates[0]; !got.Equal(want.Leaf()) {
			return fmt.Errorf("it presents the serial %x", got.SerialNumber)
		}
		return nil
	}
}
