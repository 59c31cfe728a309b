package node

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A State is everything on a node that set-up is in charge of: either as it is, or as it should be.
type State struct {
	// StateDir holds the record, the signer and the Purgeable paths.
	StateDir string
	Record   Record
	// Config is nil if ConfigFile is missing or broken.
	Config *config.Config
	// ConfigFile and NodeCAFile are zero if the node has none.
	ConfigFile, NodeCAFile File
	// Files are the checkers' files.
	Files Files

	Signer Signer
	// Identities are the identity directories, by path.
	Identities map[string]Identity
	// Purgeable are the other paths that a purge removes, such as the signer's directory and an unwrapped secret ID.
	Purgeable []string

	// Units holds the packaged units that are enabled or running. In a desired State, nil leaves every unit alone.
	Units map[Unit]UnitState
	// RenewerLacksVariables is true if the renewer's unit must restart to get what issuer.env holds now.
	RenewerLacksVariables bool
	// Attached are the node names under which a heartbeat has checks in Consul.
	Attached []string
	StandIn  StandIn
}

// A File is a file that anyone may read.
type File struct {
	Path string
	Text []byte
}

// Files are some files of a node.
type Files []File

// At returns the file at a path. It is zero if there is none.
func (all Files) At(path string) File {
	for _, f := range all {
		if f.Path == path {
			return f
		}
	}
	return File{}
}

// A Signer is the delegate or node CA in the state directory. It is zero if there is none that can be read.
type Signer struct {
	pemfile.Pair
	// KeepsEarlierKey is true if a crash has left the key that this one replaced.
	KeepsEarlierKey bool
}

// An Identity says whether an identity directory needs a new certificate.
type Identity struct {
	Label string
	// Terms is a digest of the settings under which the identity is issued.
	Terms string
	// IsCurrent is true if the certificate is valid under those settings, and not due for renewal.
	IsCurrent bool
	// HasHook is true if the identity has an on_renew.
	HasHook bool
}

// currentIdentity returns an identity of a config, as it is when it needs no new certificate.
func currentIdentity(c *config.Config, id config.Identity) Identity {
	terms := fmt.Sprintln(id.Profile, id.Group, c.Agent.CAFile, c.IdentityCAFile, c.NodeCAFile)
	digest := sha256.Sum256(append([]byte(terms), sourceText(c.Issuer.Source)...))
	return Identity{Label: id.Label, Terms: fmt.Sprintf("%.8x", digest), IsCurrent: true, HasHook: len(id.OnRenew) > 0}
}

// A UnitState says whether a unit starts at boot, and whether it runs.
type UnitState struct{ Enabled, Active bool }

// isOff reports whether the unit is neither enabled nor running.
func (u UnitState) isOff() bool { return u == UnitState{} }

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// union returns the items of all the lists, sorted and each once.
func union[T cmp.Ordered](lists ...[]T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// without returns the items of a list that are not among the others.
func without[T comparable](list []T, others ...T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(others, item) })
}
