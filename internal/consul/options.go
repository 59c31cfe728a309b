package consul

import (
	"cmp"
	"os"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// Options say how to reach Consul.
type Options struct {
	// Address is HOST:PORT, or a URL with the scheme http, https or unix.
	Address                                       string
	Token, TokenFile, Auth                        string
	TLS, SkipVerify                               bool
	CAFile, CAPath, CertFile, KeyFile, ServerName string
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
	}
}

// WithEnvironment fills what o leaves open from the usual CONSUL_* variables.
func (o Options) WithEnvironment() Options {
	if o.Token == "" && o.TokenFile == "" {
		o.Token, o.TokenFile = os.Getenv(api.HTTPTokenEnvName), os.Getenv(api.HTTPTokenFileEnvName)
	}
	o.Auth = cmp.Or(o.Auth, os.Getenv(api.HTTPAuthEnvName))
	for variable, field := range o.plainFields() {
		*field = cmp.Or(*field, os.Getenv(variable))
	}
	if on, _ := strconv.ParseBool(os.Getenv(api.HTTPSSLEnvName)); on {
		o.TLS = true
	}
	if verify, err := strconv.ParseBool(os.Getenv(api.HTTPSSLVerifyEnvName)); err == nil && !verify {
		o.SkipVerify = true
	}
	return o
}

// Environment is the inverse of WithEnvironment, as sorted NAME=value pairs. It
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
