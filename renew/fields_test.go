package renew

import (
	"os"
	"testing"
	"time"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestEveryMethodNamesAFieldThatIsNotSet(t *testing.T) {
	t.Chdir(t.TempDir()) // an empty Dir must not mean this one
	for field, spoil := range map[string]func(*Renewer){
		"Issuer is nil":      func(r *Renewer) { r.Issuer = nil },
		"Dir is empty":       func(r *Renewer) { r.Dir = "" },
		"CAFile is empty":    func(r *Renewer) { r.CAFile = "" },
		"Profile.Name":       func(r *Renewer) { r.Profile.Name = policy.Name{} },
		"Profile.TTL is 0s":  func(r *Renewer) { r.Profile.TTL = 0 },
		"Profile.TTL is -1s": func(r *Renewer) { r.Profile.TTL = -time.Second },
		"OnRenewTimeout":     func(r *Renewer) { r.OnRenewTimeout = -time.Second },
	} {
		t.Run(field, func(t *testing.T) {
			f := newFixture(t)
			f.once(true)
			dir := f.Dir
			before := rig.Snapshot(t, dir)
			spoil(f.Renewer)

			_, err := f.Once(t.Context())
			rig.Fails(t, err, field)
			rig.Fails(t, f.Issue(t.Context()), field)
			f.Run(t.Context(), nil)
			rig.Contains(t, f.logs.String(), field)
			status := f.Status()
			if f.Issuer == nil {
				rig.Equal(t, status.State, Valid)
				rig.Contains(t, status.Warnings[0], field)
			} else {
				rig.Equal(t, status.State, Invalid)
				rig.Contains(t, status.Problem, field)
			}
			rig.Equal(t, rig.Snapshot(t, dir), before)
		})
	}
	_, err := new(Renewer).Once(t.Context())
	rig.Fails(t, err, "Issuer", "Dir", "CAFile", "Profile.Name", "Profile.TTL")
	written, err := os.ReadDir(".")
	rig.Must(t, err)
	rig.Equal(t, len(written), 0)
}
