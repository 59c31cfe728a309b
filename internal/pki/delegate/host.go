package delegate

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Host is where a CA serves HTTPS. Either Name or Addr is set.
type Host struct {
	Name string
	Addr netip.Addr
}

var (
	hostName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[0-9]*[a-z_-][a-z0-9_-]*$`)

	// agentName matches the names that agents' certificates have, and the domains above them.
	agentName = regexp.MustCompile(strings.Join([]string{
		`^(localhost|localhost\.localdomain|localdomain)$`,
		`(^|\.)(server|client|cli)\.[^.]+\.[^.]+`, // server.REGION.DOMAIN and server.DATACENTER.DOMAIN
		`^(global|dc1)\.`, // the default region and datacenter, under any domain
		`(^|\.)nomad$`,
		`^((service|node)\.)?([^.]+\.)?consul$`,
		`(^|\.)(nomad|nomad-client|consul)\.service\.`, // the agents' own services in Consul's DNS
	}, "|"))
)

// ParseHost parses a DNS name or an IP address. It refuses one that would let the delegate pose as a Nomad or Consul
// agent: a name or address that agents have, or a domain above such a name, since a name constraint also permits
// every subdomain. It checks the given regions as well as the default one.
func ParseHost(s string, regions ...string) (Host, error) {
	errAgent := fmt.Errorf("%q would let the delegate pose as an agent, since agents' certificates have that name "+
		"or one below it; give the CA a name of its own, such as ca.example.com", s)
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap().WithZone("")
		if addr.IsLoopback() || addr.IsUnspecified() {
			return Host{}, errAgent
		}
		return Host{Addr: addr}, nil
	}
	name := strings.ToLower(s)
	if !hostName.MatchString(name) {
		return Host{}, fmt.Errorf("%q is not a host name or an IP address; leave out the scheme and the port", s)
	}
	startsWithRegion := func(region string) bool { return strings.HasPrefix(name, strings.ToLower(region)+".") }
	if agentName.MatchString(name) || slices.ContainsFunc(regions, startsWithRegion) {
		return Host{}, errAgent
	}
	return Host{Name: name}, nil
}

// String returns the name or the address.
func (h Host) String() string {
	if h.Addr.IsValid() {
		return h.Addr.String()
	}
	return h.Name
}

// serverTemplate describes a certificate with which the host would serve HTTPS.
func (h Host) serverTemplate(now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		NotBefore:   now.Add(-time.Minute),
		NotAfter:    now.Add(time.Minute),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if h.Addr.IsValid() {
		template.IPAddresses = []net.IP{h.Addr.AsSlice()}
	} else {
		template.DNSNames = []string{h.Name}
	}
	return template
}

// permit lets a delegate sign the host's server certificate.
func (h Host) permit(ca *x509.Certificate) {
	ca.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if h.Addr.IsValid() {
		ca.PermittedIPRanges = append(ca.PermittedIPRanges, singleAddressRange(h.Addr))
		return
	}
	ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, h.Name)
	// A name constraint covers every subdomain too, and ParseHost cannot tell a cluster's domain from a host's name.
	ca.ExcludedDNSDomains = append(ca.ExcludedDNSDomains, "."+h.Name)
}

func singleAddressRange(addr netip.Addr) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}
}
