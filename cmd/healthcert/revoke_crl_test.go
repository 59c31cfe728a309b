package main

import (
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A crlFile is the file of "revoke --crl".
type crlFile struct {
	ca   rig.Cert
	path string
}

func newCRLFile(t *testing.T, tweaks ...rig.Tweak) crlFile {
	return crlFile{rig.NewCA(t, tweaks...), filepath.Join(rig.Dir(t), "fleet.crl")}
}

func (f crlFile) revoke(t *testing.T, flags ...string) rig.Cmd {
	return rig.Program(t, "healthcert", slices.Concat([]string{"revoke", "--ca-cert", f.ca.CertFile, "--ca-key", f.ca.KeyFile, "--crl", f.path}, flags)...)
}

// read parses the file with crypto/x509, and returns it with its serials.
func (f crlFile) read(t *testing.T) (list *x509.RevocationList, serials []string) {
	t.Helper()
	lists, err := crl.Split([]byte(rig.Read(t, f.path)))
	rig.Must(t, err)
	list, err = x509.ParseRevocationList(lists[0])
	rig.Must(t, err)
	rig.Must(t, list.CheckSignatureFrom(f.ca.Leaf()))
	for _, entry := range list.RevokedCertificateEntries {
		serials = append(serials, entry.SerialNumber.Text(16))
	}
	return list, serials
}

func TestRevokeAddsToACRL(t *testing.T) {
	t.Parallel()
	f := newCRLFile(t)
	first, second := f.ca.Delegate(t, "lb-1"), f.ca.Delegate(t, "lb-2")
	f.revoke(t, "--serial", "0a").Exits(t, 1, "does not exist", "--new")
	f.revoke(t, "--new").Exits(t, 0, "number 1, entries: 0")
	f.revoke(t, "--serial", "0a", "--serial", "0B", "--cert", first.CertFile,
		"--cert", second.Identity(t, rig.Name(t, "lb-2", policy.Health)).CertFile).Exits(t, 0, "revoked 0b", "number 2, entries: 4")
	list, serials := f.read(t)
	rig.Equal(t, fmt.Sprint(serials), fmt.Sprintf("[a b %x %x]", first.Leaf().SerialNumber, second.Leaf().SerialNumber))
	rig.Equal(t, list.NextUpdate, f.ca.Leaf().NotAfter)
	rig.Command(rig.Peer(t, "openssl"), "verify", "-crl_check", "-CAfile", f.ca.CertFile, "-CRLfile", f.path, first.CertFile).Exits(t, 2, "certificate revoked")

	before := rig.Snapshot(t, filepath.Dir(f.path))
	f.revoke(t, "--serial", "0a").Exits(t, 0, "revoked already")
	region := f.ca.StepDelegate(t)
	for want, flags := range map[string][]string{
		"exists already":            {"--new", "--serial", "0c"},
		"the CA's own serial":       {"--serial", string(revocation.SerialOf(f.ca.Leaf()))},
		"Nomad would still accept":  {"--serial", "0c", "--cert", f.ca.Agent(t, "server.global.nomad").CertFile},
		"holds no certificate that": {"--cert", rig.NewCA(t).Delegate(t, "lb-1").CertFile},
		"signs for many nodes":      {"--cert", region.Identity(t, rig.Name(t, "lb-1", policy.Health)).CertFile},
	} {
		f.revoke(t, flags...).Exits(t, 1, want)
	}
	f.revoke(t).Exits(t, 2, "say what to revoke")
	f.revoke(t, "--serial", "zz").Exits(t, 2, "not a serial")
	rig.Program(t, "healthcert", "revoke", "--cert", first.CertFile).Exits(t, 2, "--cert needs --crl")
	rig.Equal(t, rig.Snapshot(t, filepath.Dir(f.path)), before)
	f.revoke(t, "--cert", region.CertFile).Exits(t, 0, "number 3")
}

func TestRevokeExtendsOnlyAWholeCRLOfItsCA(t *testing.T) {
	t.Parallel()
	f := newCRLFile(t)
	own := f.ca.CRL(t, 41, f.ca.Delegate(t, "lb-1"))
	forger := rig.NewCA(t, func(c *x509.Certificate) { c.Subject = f.ca.Leaf().Subject })
	for want, data := range map[string][]byte{
		"not signed by a known CA": forger.CRL(t, 1), "cut off": own[:len(own)-9], "holds no CRL": nil, "holds 2 CRLs": slices.Concat(own, own),
	} {
		rig.Write(t, f.path, data)
		f.revoke(t, "--serial", "0a").Exits(t, 1, want)
		rig.Equal(t, rig.Read(t, f.path), string(data))
	}
	rig.Write(t, f.path, own)
	f.revoke(t, "--serial", "0a").Exits(t, 0, "number 42, entries: 2")
	list, _ := f.read(t)
	rig.Equal(t, rig.Read(t, f.path), string(list.Raw)) // it is still DER

	newCRLFile(t, func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCertSign }).revoke(t, "--new").Exits(t, 1, "cRLSign")
}

func TestRevokesAtOnceLoseNoEntry(t *testing.T) {
	t.Parallel()
	f := newCRLFile(t)
	f.revoke(t, "--new").Must(t)
	var running []*rig.Process
	for serial := range 8 {
		running = append(running, f.revoke(t, "--serial", fmt.Sprint(serial+1)).Start(t))
	}
	for _, p := range running {
		rig.Equal(t, p.Wait(t), 0)
	}
	list, serials := f.read(t)
	rig.Equal(t, len(serials), 8)
	rig.Equal(t, list.Number.Int64(), 9)
}
