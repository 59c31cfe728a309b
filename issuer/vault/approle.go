package vault

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// savedFile is the file in UnwrapDir that holds a savedSecretID.
const savedFile = "secret-id.json"

// AppRole logs in with a role ID and a secret ID.
type AppRole struct {
	// Mount defaults to "approle".
	Mount      string
	RoleIDFile string
	// SecretIDFile may be left out for a role with bind_secret_id off.
	SecretIDFile string
	// UnwrapDir, if set, means that SecretIDFile holds a wrapping token. That
	// works only once, so the secret ID is kept in this directory until the
	// file holds another token.
	UnwrapDir string
}

// Login implements Auth.
func (a AppRole) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	s := sessionOf(ctx, client)
	roleID, err := s.secret(a.RoleIDFile)
	if err != nil {
		return nil, err
	}
	var secretID string
	switch {
	case a.UnwrapDir != "":
		secretID, err = a.unwrapOnce(ctx, s)
		s.secrets = append(s.secrets, secretID)
	case a.SecretIDFile != "":
		secretID, err = s.secret(a.SecretIDFile)
	}
	if err != nil {
		return nil, err
	}
	fix := "check the role ID, that the secret ID has not expired or been used up"
	if a.UnwrapDir == "" && strings.HasPrefix(secretID, "hvs.") {
		fix = a.SecretIDFile + " looks like a wrapping token, so check secret_id_wrapped"
	}
	return s.loginAt(ctx, cmp.Or(a.Mount, "approle"), fields{"role_id": roleID, "secret_id": secretID}, fix)
}

// wrappingToken returns the wrapping token, or "" if there is none.
func (a AppRole) wrappingToken() (string, error) {
	if a.UnwrapDir == "" {
		return "", nil
	}
	token, err := readfile.Secret(a.SecretIDFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return token, err
}

// A savedSecretID is an unwrapped secret ID, with the digest of the wrapping token that it came in.
type savedSecretID struct {
	TokenDigest string `json:"wrapper_sha256"`
	SecretID    string `json:"secret_id"`
}

// unwrapOnce returns the secret ID, and unwraps it only if the wrapping token is
// new. It holds a file lock, so that when two callers race, one uses the token and
// the other reads the saved result. Taking the lock also proves, before the
// token is used up, that the directory can be written.
func (a AppRole) unwrapOnce(ctx context.Context, s *session) (string, error) {
	dir, err := atomicdir.Lock(ctx, a.UnwrapDir, 0o700)
	if err != nil {
		return "", err
	}
	defer dir.Unlock()
	old, err := a.readSaved()
	if err != nil {
		return "", err
	}
	wrappingToken, err := s.secret(a.SecretIDFile)
	if err != nil && old.SecretID != "" {
		return old.SecretID, nil // the operator may have deleted the used token
	}
	if err != nil {
		return "", err
	}
	if err := checkToken(wrappingToken, a.SecretIDFile); err != nil {
		return "", err
	}
	fresh := savedSecretID{TokenDigest: fmt.Sprintf("%x", sha256.Sum256([]byte(wrappingToken)))}
	if fresh.TokenDigest == old.TokenDigest {
		return old.SecretID, nil
	}
	fresh.SecretID, err = a.unwrap(ctx, s, wrappingToken)
	isBadToken := errors.Is(err, errRefused) || errors.Is(err, errDenied)
	if isBadToken && old.SecretID != "" {
		s.Log.Warn("the new wrapping token is no good, so the earlier secret ID stays in use", "error", s.withAddress(err))
		return old.SecretID, nil
	}
	if err != nil {
		return "", err
	}
	return fresh.SecretID, a.save(fresh)
}

func (a AppRole) unwrap(ctx context.Context, s *session, wrappingToken string) (string, error) {
	fix := fmt.Sprintf("the wrapping token in %s has expired, "+
		"or someone else has used it and has the secret ID; put a new one there", a.SecretIDFile)
	// Look the token up first, so that one that wraps something else is not used up.
	lookup, err := s.send(ctx, request{
		path: "sys/wrapping/lookup", body: fields{"token": wrappingToken}, ifDenied: fix, ifRefused: fix,
	})
	if err != nil {
		return "", err
	}
	if path := lookup.Data.CreationPath; !strings.HasPrefix(path, "auth/") || !strings.HasSuffix(path, "secret-id") {
		return "", fmt.Errorf("%w: the token in %s wraps %q, not a secret ID; put the right one there",
			errRefused, a.SecretIDFile, s.secrets.Quote(path))
	}
	// This request ignores cancellation, because Vault hands out the secret ID only once.
	answer, err := s.send(context.WithoutCancel(ctx), request{
		path: "sys/wrapping/unwrap", token: wrappingToken, ifDenied: fix, ifRefused: fix,
	})
	if err == nil && answer.Data.SecretID == "" {
		err = fmt.Errorf("the token in %s held no secret ID; put a new one there", a.SecretIDFile)
	}
	return answer.Data.SecretID, err
}

// readSaved returns the saved secret ID. It treats a damaged file as missing, so that a new wrapping token repairs it.
func (a AppRole) readSaved() (savedSecretID, error) {
	data, err := readfile.Text(filepath.Join(a.UnwrapDir, savedFile), readfile.MaxSecret)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return savedSecretID{}, err
	}
	var saved savedSecretID
	isIntact := json.Unmarshal(data, &saved) == nil && saved.SecretID != ""
	if !isIntact {
		saved = savedSecretID{}
	}
	return saved, nil
}

func (a AppRole) save(saved savedSecretID) error {
	data, err := json.Marshal(saved)
	if err == nil {
		err = atomicfile.Write(a.UnwrapDir, atomicfile.Private(savedFile, data, atomicfile.NoGroup))
	}
	if err != nil {
		return fmt.Errorf("the secret ID was unwrapped but cannot be kept: %w; "+
			"fix that, and put a new wrapping token in %s", err, a.SecretIDFile)
	}
	return nil
}
