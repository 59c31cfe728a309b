package renew

import (
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/policy"
)

// checkFields returns an error that names each field without which no identity can be kept.
func (r *Renewer) checkFields() error {
	if r.Issuer == nil {
		return fieldError(append([]string{"Issuer is nil"}, r.unsetFields()...))
	}
	return fieldError(r.unsetFields())
}

// unsetFields describes the fields that even Status needs, and that have no usable value.
func (r *Renewer) unsetFields() (faults []string) {
	if r.Dir == "" {
		faults = append(faults, "Dir is empty")
	}
	if r.CAFile == "" {
		faults = append(faults, "CAFile is empty")
	}
	if r.Profile.Name == (policy.Name{}) {
		faults = append(faults, "Profile.Name is not set")
	}
	if r.Profile.TTL <= 0 {
		faults = append(faults, fmt.Sprintf("Profile.TTL is %s, and must be positive", r.Profile.TTL))
	}
	if r.OnRenewTimeout < 0 {
		faults = append(faults, "OnRenewTimeout is negative")
	}
	return faults
}

func fieldError(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("renew.Renewer cannot be used: %s", strings.Join(faults, "; "))
}
