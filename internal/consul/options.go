package consul

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// Options say how to reach Consul.
type Options struct {
	// Address is HOST:PORT, or a URL with the scheme http, https or unix.
	Address string
	// TokenFile wins over Token. Auth is USER:PASSWORD, for HTTP basic authentication.
	Token, TokenFile, Auth                        string
	TLS, SkipVerify                               bool
	CAFile, CAPath, CertFile, KeyFile, ServerName string
	// SystemCAFile and SystemCADir add to the system's CAs, which apply only without CAFile and CAPath.
	SystemCAFile, SystemCADir string
	// Namespace and Partition are for Consul Enterprise.
	Namespace, Partition string
	// Datacenter is the catalog to read. It is "" for that of the Consul agent.
	Datacenter string
}

// The variables with which Go programs, such as Nomad, are told where the system's CAs are.
const (
	SystemCAFileVariable = "SSL_CERT_FILE"
	SystemCADirVariable  = "SSL_CERT_DIR"
)

// IsSecure reports whether Consul is reached over TLS.
func (o Options) IsSecure() bool { return o.TLS || strings.HasPrefix(o.Address, "https://") }

// Endpoint returns the address in one spelling, for telling whether two Options lead to the same place.
func (o Options) Endpoint() string {
	address := strings.TrimSuffix(cmp.Or(o.Address, DefaultAddress), "/")
	address = strings.TrimPrefix(strings.TrimPrefix(address, "http://"), "https://")
	if port, isLocal := strings.CutPrefix(address, "localhost:"); isLocal {
		return "127.0.0.1:" + port
	}
	return address
}

// IsPlainVariable reports whether a variable says how to reach Consul,
// and neither holds a secret nor points at a token.
func IsPlainVariable(name string) bool {
	_, isField := new(Options).plainFields()[name]
	return isField || name == api.HTTPSSLEnvName || name == api.HTTPSSLVerifyEnvName
}

// CurrentToken returns the token, from its file if there is one.
func (o Options) CurrentToken() (string, error) {
	if o.TokenFile != "" {
		return readfile.Secret(o.TokenFile)
	}
	return o.Token, nil
}

// plainFields returns the fields that hold no secret, by their variables.
func (o *Options) plainFields() map[string]*string {
	return map[string]*string{
		api.HTTPAddrEnvName: &o.Address, api.HTTPCAFile: &o.CAFile, api.HTTPCAPath: &o.CAPath,
		api.HTTPClientCert: &o.CertFile, api.HTTPClientKey: &o.KeyFile, api.HTTPTLSServerName: &o.ServerName,
		api.HTTPNamespaceEnvName: &o.Namespace, api.HTTPPartitionEnvName: &o.Partition,
		SystemCAFileVariable: &o.SystemCAFile, SystemCADirVariable: &o.SystemCADir,
	}
}

// FromEnvironment reads the usual CONSUL_* variables through getenv, which is os.Getenv for this process's own.
func FromEnvironment(getenv func(string) string) Options {
	o := Options{
		Token:     getenv(api.HTTPTokenEnvName),
		TokenFile: getenv(api.HTTPTokenFileEnvName),
		Auth:      getenv(api.HTTPAuthEnvName),
	}
	for variable, field := range o.plainFields() {
		*field = getenv(variable)
	}
	o.TLS, _ = strconv.ParseBool(getenv(api.HTTPSSLEnvName)) // false if unset
	if verify, err := strconv.ParseBool(getenv(api.HTTPSSLVerifyEnvName)); err == nil {
		o.SkipVerify = !verify
	}
	return o
}

// Environment is the inverse of FromEnvironment, as sorted NAME=value pairs. It
// leaves out Token and Auth, which are secrets.
func (o Options) Environment() (env []string) {
	fields := o.plainFields()
	fields[api.HTTPTokenFileEnvName] = &o.TokenFile
	for variable, field := range fields {
		if *field != "" {
			env = append(env, variable+"="+*field)
		}
	}
	if o.TLS {
		env = append(env, api.HTTPSSLEnvName+"=true")
	}
	if o.SkipVerify {
		env = append(env, api.HTTPSSLVerifyEnvName+"=false")
	}
	slices.Sort(env)
	return env
}
