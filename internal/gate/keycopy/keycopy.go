// Package keycopy keeps copies of the agent's certificate, key and CA where a gate
// that is not root can read them. The originals are usually 0600, and whatever renews
// them replaces the files, so no mode or ACL on them lasts. The privileges are split: the copier
// may read any file and has no network, and the gate has a network and may read only the copies.
package keycopy

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// The key shares a file with its chain, so that one rename replaces both.
	pairFile  = "agent.pem"
	rootsFile = "ca.pem"
)

// Redirect makes a config name the copies in dir in place of the originals.
func Redirect(c *gateconfig.Settings, dir string) {
	if c.Gate.CertFile != "" {
		c.Gate.CertFile, c.Gate.KeyFile = filepath.Join(dir, pairFile), filepath.Join(dir, pairFile)
	}
	c.Agent.CAFile = filepath.Join(dir, rootsFile)
}

// NotAnAgentError explains that the certificate which a config names does not verify.
func NotAnAgentError(c *gateconfig.Settings, cause error) error {
	return fmt.Errorf("%s is not an agent's certificate under %s: %w; check both files and agent.region",
		c.Gate.CertFile, c.Agent.CAFile, cause)
}

// settings are what the copier takes from the config file.
type settings struct {
	*gateconfig.Settings
	// ownKeys are the files and directories whose keys the gate must never get.
	ownKeys []string
}

// A copier follows the files that one config names.
type copier struct {
	dir string
	log *slog.Logger

	config *watch.Value[*settings]
	// roots and pair write a copy whenever they read an original.
	roots *watch.Value[[]*x509.Certificate]
	pair  *watch.Value[struct{}]
	// verifier is used only while pair is read.
	verifier verifier

	// pairConfig and pairRoots are what the pair was last checked against.
	pairConfig *settings
	pairRoots  []*x509.Certificate
}

func newCopier(configPath, dir string, log *slog.Logger) *copier {
	c := &copier{dir: dir, log: log}
	c.config = &watch.Value[*settings]{
		Paths:  func() []string { return []string{configPath} },
		Read:   func(*settings) (*settings, error) { return readSettings(configPath) },
		Report: c.report,
	}
	c.roots = &watch.Value[[]*x509.Certificate]{
		Paths:   func() []string { return []string{c.config.Get().Agent.CAFile} },
		Read:    c.copyRoots,
		Partial: true,
		Report:  c.report,
	}
	c.pair = &watch.Value[struct{}]{
		Paths: func() []string {
			config := c.config.Get()
			return []string{config.Gate.CertFile, config.Gate.KeyFile}
		},
		Read:   func(struct{}) (struct{}, error) { return struct{}{}, c.copyPair() },
		Report: c.report,
	}
	return c
}

// Run keeps the copies in dir, for the process's own group to read, until ctx ends. A signal on
// reload reads the files again at once. A missing key is no error, since it may still be on its way.
func Run(ctx context.Context, configPath, dir string, reload <-chan os.Signal, log *slog.Logger) error {
	c := newCopier(configPath, dir, log)
	config, err := c.config.Load()
	if err != nil {
		return err
	}
	if config.Gate.CertFile == "" {
		return config.Errorf("there is no certificate to copy; set cert_file and key_file in the agent block")
	}
	syscall.Umask(0o027) // this process writes nothing else
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	_, err = c.roots.Load()
	c.report(err)
	_, err = c.pair.Load()
	c.report(err)
	daemon.Ready(log)
	daemon.Poll(ctx, time.Second, reload, c.refresh)
	return nil
}

// refresh copies what has changed, or after a signal everything. Each Value reports its own faults.
func (c *copier) refresh(signalled bool) {
	const patience = time.Second
	if signalled {
		c.config.Invalidate()
		c.roots.Invalidate()
		c.pair.Invalidate()
	}
	config, _ := c.config.Refresh(patience)
	roots, _ := c.roots.Refresh(patience)
	if config != c.pairConfig || !pemfile.SameCertificates(roots, c.pairRoots) {
		c.pairConfig, c.pairRoots = config, roots
		c.pair.Invalidate()
	}
	_, _ = c.pair.Refresh(patience)
}

func (c *copier) report(err error) {
	if err != nil {
		c.log.Error("cannot copy; a running gate keeps what it has", "error", err)
	}
}

func readSettings(path string) (*settings, error) {
	config, err := gateconfig.Load(path)
	if err != nil {
		return nil, err
	}
	ownKeys, err := gateconfig.OwnKeyPaths(path)
	return &settings{Settings: config, ownKeys: ownKeys}, err
}

// copyRoots copies the CA file, and returns its last good content.
func (c *copier) copyRoots(last []*x509.Certificate) ([]*x509.Certificate, error) {
	roots, err := readRoots(c.config.Get().Agent.CAFile)
	if err != nil {
		return last, errors.Join(err, c.removeCopy(rootsFile))
	}
	for _, skipped := range roots.Skipped {
		c.log.Warn("a root is not trusted", "error", skipped)
	}
	return roots.Certs, c.writeCopy(rootsFile, pemfile.EncodeCertificates(roots.Certs...))
}

func readRoots(path string) (pemfile.Roots, error) {
	data, err := readfile.ForeignBytes(path, readfile.MaxPEM)
	if err != nil {
		return pemfile.Roots{}, err
	}
	roots, err := pemfile.ParseRoots(path, data)
	if err != nil {
		return pemfile.Roots{}, pemfile.InFile(path, err)
	}
	return roots, nil
}

func (c *copier) copyPair() error {
	data, err := c.readPair(c.config.Get())
	if err != nil {
		return errors.Join(err, c.removeCopy(pairFile))
	}
	return c.writeCopy(pairFile, data)
}

// readPair returns the agent's certificate and key. That they verify is not enough, since whoever owns Nomad's
// directory can replace the CA file too. So readPair follows that user's links only to files that
// the user can read anyway, and refuses healthcert's own keys. For hard links it relies on
// fs.protected_hardlinks, which systemd turns on.
func (c *copier) readPair(config *settings) ([]byte, error) {
	pair, err := pemfile.ReadForeignPair(config.Gate.CertFile, config.Gate.KeyFile)
	if err != nil {
		return nil, err
	}
	if err := c.verifier.verify(pair, c.roots.Get(), config.Agent.Names()); err != nil {
		return nil, NotAnAgentError(config.Settings, err)
	}
	for _, place := range config.ownKeys {
		found, err := findKey(place, pair.Key)
		if err != nil {
			return nil, fmt.Errorf("cannot compare the agent's key with those in %s: %w; check the mount", place, err)
		}
		if found != "" {
			return nil, fmt.Errorf("%s is a key of healthcert's own, the same as %s; keep the agent's key outside %s",
				config.Gate.KeyFile, found, place)
		}
	}
	key, err := pemfile.EncodeKey(pair.Key)
	return append(pemfile.EncodeCertificates(pair.Chain...), key...), err
}

// A verifier applies the gate's own rule, by which the earlier roots still count if the CA file has gone wrong.
type verifier struct {
	// lastWorking are the last roots under which a pair verified.
	lastWorking []*x509.Certificate
}

func (v *verifier) verify(pair pemfile.Pair, roots []*x509.Certificate, names []string) error {
	err := protocol.VerifyAgent(pair.Chain, pemfile.Pool(roots...), names)
	if err == nil {
		v.lastWorking = roots
		return nil
	}
	if protocol.VerifyAgent(pair.Chain, pemfile.Pool(v.lastWorking...), names) == nil {
		return nil
	}
	return err
}

func (c *copier) writeCopy(name string, data []byte) error {
	const mode = 0o640
	path := filepath.Join(c.dir, name)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(c.dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	c.log.Info("copied", "to", path)
	return nil
}

// removeCopy removes the copy of a broken original, so that the gate
// counts a failed reload, just as if it had read the original itself.
func (c *copier) removeCopy(name string) error {
	err := os.Remove(filepath.Join(c.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
