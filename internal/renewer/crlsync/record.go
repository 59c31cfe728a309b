package crlsync

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

const (
	recordSuffix = ".json"
	// maxErrorLength limits the characters of an error in a record.
	maxErrorLength = 2000
)

// errNotStored is wrapped by the error for a good CRL whose entries are not all in the store.
var errNotStored = errors.New("its entries cannot be stored")

// A record is what a source has given so far, and how its latest fetch went. It is
// on disk, so that status, verify and a renewer run by a timer all report the same.
type record struct {
	Source      config.CRLSource `json:"source"`
	Error       string           `json:"error,omitempty"`
	LastSuccess time.Time        `json:"last_success,omitzero"`
	// NotStored is the Error of a CRL whose entries could not be stored. It stays until a later CRL is stored.
	NotStored string `json:"not_stored,omitempty"`
	// Newest holds each signer's newest full CRL and its newest delta, of all that the source has ever given.
	Newest []seenCRL `json:"newest,omitempty"`
	// LastGiven is like Newest, but covers only the last fetch that gave a CRL.
	LastGiven []seenCRL `json:"last_given,omitempty"`
	// HasNewSigner is true once the source gives only CRLs of CAs that the node does not know, until it gives another.
	HasNewSigner bool `json:"has_new_signer,omitempty"`

	// failure is Error as a value. Only the fetch itself has it.
	failure error
}

// A seenCRL is a CRL whose entries are in the store.
type seenCRL struct {
	Signer revocation.KeyID `json:"signer"`
	// Edition is its number and its dates.
	revocation.Edition
}

func seen(list *revocation.CRL) seenCRL {
	return seenCRL{revocation.KeyIDOf(list.Signer), list.Edition}
}

// sameSeries reports whether two CRLs have one signer, and are both full or both deltas. Only such can be compared.
func (c seenCRL) sameSeries(other seenCRL) bool {
	return c.Signer == other.Signer && c.IsDelta() == other.IsDelta()
}

// withNewest returns a list in which c stands for its series, unless the list has a CRL of that series that is as new.
func withNewest(list []seenCRL, c seenCRL) []seenCRL {
	i := slices.IndexFunc(list, c.sameSeries)
	if i < 0 {
		return append(slices.Clip(list), c)
	}
	if c.Compare(list[i].Edition) > 0 {
		return slices.Replace(slices.Clone(list), i, i+1, c)
	}
	return list
}

// mayAdd reports whether a CRL may be added to the store. Adding a CRL also marks its signer's
// file as whole. So if entries may have been lost, only the newest full CRL may be added:
// a delta or an older CRL would let its sender choose which entries stay lost.
func (r record) mayAdd(c seenCRL, store revocation.Store) bool {
	signer := store.Signer(c.Signer)
	wasSeenBefore := slices.ContainsFunc(r.Newest, func(earlier seenCRL) bool { return earlier.Signer == c.Signer })
	isNewSigner := signer == nil && !wasSeenBefore
	isWhole := signer != nil && signer.Damage == nil
	if isNewSigner || isWhole {
		return true
	}
	isNewer := func(earlier seenCRL) bool { return c.sameSeries(earlier) && earlier.Compare(c.Edition) > 0 }
	return !c.IsDelta() && !slices.ContainsFunc(r.Newest, isNewer)
}

// updated returns the record after a fetch that gave crls, and failed if failure is set.
func (r record) updated(crls []seenCRL, failure error) record {
	var given []seenCRL
	for _, c := range crls {
		given = withNewest(given, c)
		r.Newest = withNewest(r.Newest, c)
	}
	for _, c := range given {
		newest := r.Newest[slices.IndexFunc(r.Newest, c.sameSeries)]
		if c.Compare(newest.Edition) < 0 {
			failure = errors.Join(failure,
				fmt.Errorf("it has %s, which is older than %s; publish the newest again", c.Edition, newest.Edition))
		}
	}
	if given != nil {
		r.LastGiven, r.HasNewSigner = given, false
	} else if errors.Is(failure, revocation.ErrUnknownSigner) {
		r.HasNewSigner = true
	}
	r.failure = failure
	if failure == nil {
		r.Error = ""
		r.LastSuccess = time.Now().UTC()
	} else {
		r.Error = fmt.Sprintf("%.*s", maxErrorLength, strings.ReplaceAll(failure.Error(), "\n", "; "))
	}
	if errors.Is(failure, errNotStored) {
		r.NotStored = r.Error
	} else if len(crls) > 0 {
		r.NotStored = ""
	}
	return r
}

// sourceID returns the name of a source's record, without recordSuffix.
func sourceID(source config.CRLSource) string {
	digest := sha256.Sum256([]byte(source))
	return hex.EncodeToString(digest[:8])
}

func (m *Mirror) readRecord(source config.CRLSource) record {
	r := m.readRecordByID(sourceID(source))
	r.Source = source
	return r
}

// readRecordByID takes a missing or damaged file to mean that the source was never fetched.
func (m *Mirror) readRecordByID(id string) (r record) {
	data, err := readfile.Bytes(filepath.Join(m.config.StoreDir(), id+recordSuffix), readfile.MaxConfig)
	if err != nil || json.Unmarshal(data, &r) != nil {
		return record{}
	}
	return r
}

func writeRecord(editor *revocation.Editor, id string, r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return editor.Write(id+recordSuffix, append(data, '\n'))
}
