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

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

const keptFile = "secret-id.json"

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

func (a AppRole) login(ctx context.Context, s *session) (grant, error) {
	roleID, err := s.secret(a.RoleIDFile)
	if err != nil {
		return grant{}, err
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
		return grant{}, err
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

// kept is a secret ID, with the digest of the wrapping token that it came in.
type kept struct {
	Wrapper  string `json:"wrapper_sha256"`
	SecretID string `json:"secret_id"`
}

// unwrapOnce holds a file lock, so that of two identities or two processes one
// spends the wrapping token and the other finds its result. Taking the lock
// also proves, before the token is spent, that the directory can be written.
func (a AppRole) unwrapOnce(ctx context.Context, s *session) (string, error) {
	dir, err := atomicdir.Lock(ctx, a.UnwrapDir, 0o700)
	if err != nil {
		return "", err
	}
	defer dir.Unlock()
	old, err := a.readKept()
	if err != nil {
		return "", err
	}
	wrapper, err := s.secret(a.SecretIDFile)
	if err != nil && old.SecretID != "" {
		return old.SecretID, nil // a spent token may well be tidied away
	} else if err = cmp.Or(err, checkToken(wrapper, a.SecretIDFile)); err != nil {
		return "", err
	}
	fresh := kept{Wrapper: fmt.Sprintf("%x", sha256.Sum256([]byte(wrapper)))}
	if fresh.Wrapper == old.Wrapper {
		return old.SecretID, nil
	}
	fresh.SecretID, err = a.unwrap(ctx, s, wrapper)
	if old.SecretID != "" && (errors.Is(err, errRefused) || errors.Is(err, errDenied)) {
		s.Log.Warn("the new wrapping token is no good, so the earlier secret ID stays in use", "error", s.fault(err))
		return old.SecretID, nil
	} else if err != nil {
		return "", err
	}
	return fresh.SecretID, a.keep(fresh)
}

func (a AppRole) unwrap(ctx context.Context, s *session, wrapper string) (string, error) {
	fix := fmt.Sprintf("the wrapping token in %s has expired, or someone else has used it and has the secret ID; put a new one there", a.SecretIDFile)
	// Looking first leaves a token that wraps something else unspent.
	about, err := s.send(ctx, request{path: "sys/wrapping/lookup", body: fields{"token": wrapper}, ifDenied: fix, ifRefused: fix})
	if err != nil {
		return "", err
	}
	if path := about.Data.CreationPath; !strings.HasPrefix(path, "auth/") || !strings.HasSuffix(path, "secret-id") {
		return "", fmt.Errorf("%w: the token in %s wraps %q, not a secret ID; put the right one there", errRefused, a.SecretIDFile, s.secrets.Quote(path))
	}
	// Once this is sent, giving up would lose the secret ID.
	answer, err := s.send(context.WithoutCancel(ctx), request{path: "sys/wrapping/unwrap", token: wrapper, ifDenied: fix, ifRefused: fix})
	if err == nil && answer.Data.SecretID == "" {
		err = fmt.Errorf("the token in %s held no secret ID; put a new one there", a.SecretIDFile)
	}
	return answer.Data.SecretID, err
}

// readKept takes a damaged file for none, so that a new wrapping token repairs it.
func (a AppRole) readKept() (kept, error) {
	data, err := readfile.Text(filepath.Join(a.UnwrapDir, keptFile), readfile.MaxSecret)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return kept{}, err
	}
	var k kept
	if intact := json.Unmarshal(data, &k) == nil && k.SecretID != ""; !intact {
		k = kept{}
	}
	return k, nil
}

func (a AppRole) keep(k kept) error {
	data, err := json.Marshal(k)
	if err == nil {
		err = atomicfile.Write(a.UnwrapDir, atomicfile.Private(keptFile, data, atomicfile.NoGroup))
	}
	if err != nil {
		return fmt.Errorf("the secret ID was unwrapped but cannot be kept: %w; fix that, and put a new wrapping token in %s", err, a.SecretIDFile)
	}
	return nil
}
