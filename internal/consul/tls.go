package consul

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// tlsConfig reads the TLS files.
func (o Options) tlsConfig() (*tls.Config, error) {
	roots, err := o.roots()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		RootCAs:            roots,
		ServerName:         o.ServerName,
		InsecureSkipVerify: o.SkipVerify, //nolint:gosec // the operator's own setting
	}
	if o.CertFile != "" {
		pair, err := pemfile.ReadPair(o.CertFile, cmp.Or(o.KeyFile, o.CertFile))
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = pair.Present()
	}
	if strings.HasPrefix(o.Address, "unix://") && o.ServerName == "" && !o.SkipVerify {
		acceptSocketNames(config)
	}
	return config, nil
}

// roots returns the CAs in CAFile, or else those in the directory CAPath, or else the system's.
func (o Options) roots() (*x509.CertPool, error) {
	var files []string
	switch {
	case o.CAFile != "":
		files = []string{o.CAFile}
	case o.CAPath != "":
		entries, err := os.ReadDir(o.CAPath)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			files = append(files, filepath.Join(o.CAPath, entry.Name()))
		}
	default:
		return o.systemRoots(), nil
	}
	var all pemfile.Roots
	for _, file := range files {
		roots, err := pemfile.ReadRoots(file)
		if err != nil {
			return nil, err
		}
		all.Certs = append(all.Certs, roots.Certs...)
	}
	return all.Pool(), nil
}

// systemRoots returns the system's CAs, with those of SystemCAFile and SystemCADir. As
// Go does for those variables, it skips a file that it cannot read.
func (o Options) systemRoots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	files := []string{o.SystemCAFile}
	for _, dir := range filepath.SplitList(o.SystemCADir) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	for _, file := range files {
		roots, _ := pemfile.ReadRoots(file)
		for _, cert := range roots.Certs {
			pool.AddCert(cert)
		}
	}
	return pool
}

// acceptSocketNames makes config accept a certificate for "localhost", or for
// "unix", which Nomad takes for the host name in a unix:// address.
func acceptSocketNames(config *tls.Config) {
	config.InsecureSkipVerify = true // crypto/tls can check only one name, so VerifyConnection does it all
	config.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, name := state.PeerCertificates[0], "unix"
		if leaf.VerifyHostname(name) != nil {
			name = "localhost"
		}
		_, err := leaf.Verify(x509.VerifyOptions{
			DNSName:       name,
			Roots:         config.RootCAs,
			Intermediates: pemfile.Pool(state.PeerCertificates[1:]...),
		})
		return err
	}
}
