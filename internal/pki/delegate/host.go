package delegate

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

// A Host is a DNS name or an IP address at which a CA serves HTTPS.
type Host struct {
	name string
	addr netip.Addr
}

// ParseHost parses a DNS name or an IP address. It refuses the names of Nomad and Consul
// agents and their parent domains: a name constraint also permits every subdomain, so the
// delegate could sign a certificate that poses as an agent.
func ParseHost(s string) (Host, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		return Host{addr: addr.Unmap()}, nil
	}
	name := strings.ToLower(s)
	if !regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`).MatchString(name) {
		return Host{}, fmt.Errorf("%q is not a host name or an IP address; leave out the scheme and the port", s)
	}
	if regexp.MustCompile(`^(((server|client)\.)?[^.]+\.)?(nomad|consul)$`).MatchString(name) {
		return Host{}, fmt.Errorf("%q would let the delegate pose as an agent; give the CA a name of its own", s)
	}
	return Host{name: name}, nil
}

// String returns the name or the address.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// serverTemplate describes a certificate with which the host would serve HTTPS.
func (h Host) serverTemplate(now time.Time) *x509.Certificate {
	template := &x509.Certificate{NotBefore: now.Add(-time.Minute), NotAfter: now.Add(time.Minute), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	if h.addr.IsValid() {
		template.IPAddresses = []net.IP{h.addr.AsSlice()}
	} else {
		template.DNSNames = []string{h.name}
	}
	return template
}

func (h Host) permit(ca *x509.Certificate) {
	ca.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if h.addr.IsValid() {
		ca.PermittedIPRanges = append(ca.PermittedIPRanges, singleAddressRange(h.addr))
	} else {
		ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, h.name)
	}
}

func singleAddressRange(addr netip.Addr) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}
}
