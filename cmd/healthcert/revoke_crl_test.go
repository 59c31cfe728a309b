package main

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"path/filepath"
	"slices"
	"testing"
	"time"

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
	lists, err := revocation.SplitCRLs([]byte(rig.Read(t, f.path)))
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
		"--cert", second.Identity(t, rig.Name(t, "lb-2", policy.Health)).CertFile).
		Exits(t, 0, "revoked 0b", "number 2, entries: 4", "a serial this short", "a CA for lb-2.global.nomad")
	list, serials := f.read(t)
	rig.Equal(t, fmt.Sprint(serials), fmt.Sprintf("[a b %x %x]", first.Leaf().SerialNumber, second.Leaf().SerialNumber))
	rig.Equal(t, list.NextUpdate, f.ca.Leaf().NotAfter)
	rig.Command(rig.Peer(t, "openssl"), "verify", "-crl_check", "-CAfile", f.ca.CertFile, "-CRLfile", f.path, first.CertFile).Exits(t, 2, "certificate revoked")

	before := rig.Snapshot(t, filepath.Dir(f.path))
	f.revoke(t, "--serial", "0a").Exits(t, 0, "revoked already")
	region, lb1 := f.ca.StepDelegate(t), rig.Name(t, "lb-1", policy.Health)
	shortSerial := func(c *x509.Certificate) { c.SerialNumber = big.NewInt(7) }
	for want, flags := range map[string][]string{
		"exists already":            {"--new", "--serial", "0c"},
		"the CA's own serial":       {"--serial", string(revocation.SerialOf(f.ca.Leaf()))},
		"Nomad would still accept":  {"--serial", "0c", "--cert", f.ca.Agent(t, "server.global.nomad").CertFile},
		"holds no certificate that": {"--cert", rig.NewCA(t).Delegate(t, "lb-1").CertFile},
		"too short for any CRL":     {"--cert", region.Identity(t, lb1, shortSerial).CertFile},
		"does not list 0c":          {"--forget", "0c"},
	} {
		f.revoke(t, flags...).Exits(t, 1, want)
	}
	f.revoke(t).Exits(t, 2, "say what to revoke")
	decimal := first.Leaf().SerialNumber.String()
	f.revoke(t, "--serial", decimal).Exits(t, 2, "looks decimal", first.Leaf().SerialNumber.Text(16))
	crlFile{f.ca, "http://127.0.0.1/crl"}.revoke(t, "--new").Exits(t, 2, "no URL")
	f.revoke(t, "--serial", "zz").Exits(t, 2, "not a serial")
	rig.Program(t, "healthcert", "revoke", "--cert", first.CertFile).Exits(t, 2, "--cert needs --crl")
	rig.Equal(t, rig.Snapshot(t, filepath.Dir(f.path)), before)
	f.revoke(t, "--cert", region.CertFile).Exits(t, 0, "number 3")

	f.revoke(t, "--forget", "0a", "--serial", "0c").Exits(t, 2, "cannot be combined")
	f.revoke(t, "--forget", "0a").Exits(t, 0, "number 4, entries: 4", "healthcert revoke --forget 0a")
	_, serials = f.read(t)
	rig.Equal(t, serials[0], "b")
}

func TestRevokeNeverTakesAWiderCAThanTheFileIsFor(t *testing.T) {
	t.Parallel()
	f := newCRLFile(t)
	issuing := f.ca.Sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "issuing"}, NotAfter: f.ca.Leaf().NotAfter,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	delegate := issuing.Delegate(t, "lb-1")
	fromVault := f.ca.StepDelegate(t).Identity(t, rig.Name(t, "lb-2", policy.Health))
	f.revoke(t, "--new", "--cert", delegate.CertFile, "--cert", fromVault.CertFile).Must(t)
	_, serials := f.read(t)
	rig.Equal(t, fmt.Sprint(serials), fmt.Sprintf("[%x %x]", delegate.Leaf().SerialNumber, fromVault.Leaf().SerialNumber))
}

func TestRevokeWorksUnderARootWithNoKeyUsage(t *testing.T) {
	t.Parallel()
	for _, extensions := range []string{"basicConstraints = CA:true\nsubjectKeyIdentifier = none", ""} {
		dir := rig.Dir(t)
		openssl := func(args ...string) rig.Cmd {
			return rig.Command(append([]string{rig.Peer(t, "openssl")}, args...)...).In(dir)
		}
		rig.Write(t, filepath.Join(dir, "ca.cnf"), "[req]\ndistinguished_name = ca\nx509_extensions = ca\n[ca]\n"+extensions+"\n")
		openssl("req", "-config", "ca.cnf", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-keyout", "key.pem", "-out", "ca.pem", "-subj", "/CN=Agent CA").Must(t)
		f := crlFile{rig.Load(t, filepath.Join(dir, "ca.pem"), filepath.Join(dir, "key.pem")), filepath.Join(dir, "fleet.crl")}
		rig.Equal(t, f.ca.Leaf().KeyUsage, 0)
		delegate := f.ca.UnsealedDelegate(t, "lb-1")
		f.revoke(t, "--new", "--cert", delegate.CertFile).Must(t)
		f.revoke(t, "--serial", "0a").Exits(t, 0, "entries: 2")
		openssl("verify", "-crl_check", "-CAfile", f.ca.CertFile, "-CRLfile", f.path, delegate.CertFile).Exits(t, 2, "certificate revoked")
	}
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
	const removeFromCRL = 8
	release := x509.RevocationListEntry{SerialNumber: big.NewInt(10), RevocationTime: time.Now(), ReasonCode: removeFromCRL}
	rig.Write(t, f.path, f.ca.SignCRL(t, &x509.RevocationList{Number: big.NewInt(1), RevokedCertificateEntries: []x509.RevocationListEntry{release}}))
	f.revoke(t, "--serial", "0a").Exits(t, 0, "revoked 0a", "entries: 1")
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
