package vault

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// id returns the issuer's ID, or "" if it cannot be known. It covers the login as
// well as the CA, so that new login settings are tried at once. At the next
// scheduled renewal, days later, a new wrapping token would have expired.
//
// The ID is stored beside each certificate, and a different one makes renewal
// due. Changing the text that is hashed would therefore reissue every
// certificate in a fleet when healthcert is upgraded.
func (i Issuer) id(role string) string {
	if i.Address == "" {
		return ""
	}
	var wrappingToken string
	if a, ok := i.Auth.(interface{ wrappingToken() (string, error) }); ok {
		var err error
		wrappingToken, err = a.wrappingToken()
		if err != nil {
			return ""
		}
	}
	format := "%q %s {%s}"
	switch i.Auth.(type) {
	case *Token, *AppRole, *Cert, *AWS, *Kubernetes:
		format = "%q *%s &{%s}" // stored IDs tell a pointer from a value
	}
	// A caller's own Auth may hold secrets or change between runs, so none of its settings count.
	method := "custom"
	var settings []string
	if a, ok := i.Auth.(builtinAuth); ok {
		method, settings = a.idParts()
	}
	issuerParts := []string{i.Address, i.Namespace, i.Mount, role, wrappingToken}
	text := fmt.Appendf(nil, format, issuerParts, method, strings.Join(settings, " "))
	return fmt.Sprintf("vault %x", sha256.Sum256(text))
}

type builtinAuth interface {
	// idParts returns the fixed name and the settings that stand for this login in the issuer's ID.
	idParts() (method string, settings []string)
}

func (a Token) idParts() (string, []string) {
	return "vault.Token", []string{a.File}
}

func (a AppRole) idParts() (string, []string) {
	return "vault.AppRole", []string{a.Mount, a.RoleIDFile, a.SecretIDFile, a.UnwrapDir}
}

func (a Cert) idParts() (string, []string) {
	return "vault.Cert", []string{a.Mount, a.Role, a.CertFile, a.KeyFile}
}

func (a AWS) idParts() (string, []string) {
	return "vault.AWS", []string{a.Mount, a.Role, a.Region, a.ServerID}
}

func (a Kubernetes) idParts() (string, []string) {
	return "vault.Kubernetes", []string{a.Mount, a.Role, a.TokenFile}
}

func (a JWT) idParts() (string, []string) {
	return "vault.JWT", []string{a.Mount, a.Role, a.TokenFile}
}
