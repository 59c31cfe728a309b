// Package keycopy keeps copies of the agent's certificate, key and CA where a gate
// that is not root can read them. The originals are usually 0600, and whatever renews
// them replaces the files, so no mode or ACL on them lasts. So the copier may read
// any file and has no network, and the gate has a network and may read only the copies.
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

// A copier follows the files that one config names.
type copier struct {
	dir    string
	log    *slog.Logger
	config *gateconfig.Settings
	// ownKeys are the files and directories whose keys the gate must never get.
	ownKeys []string
	// cas are the CA file's last good content, and vouching the CAs under which the last copy verified.
	cas, vouching []*x509.Certificate

	configFile, pair, roots watch.Files
}

// Run keeps the copies in dir, for the process's own group to read, until ctx ends. A signal on
// reload reads the files again at once. A missing key is no error, since it may still be on its way.
func Run(ctx context.Context, configPath, dir string, reload <-chan os.Signal, log *slog.Logger) error {
	c := &copier{dir: dir, log: log}
	if err := c.loadConfig(configPath); err != nil {
		return err
	} else if c.config.Gate.CertFile == "" {
		return c.config.Errorf("there is no certificate to copy; set cert_file and key_file in the agent block")
	}
	syscall.Umask(0o027) // this process writes nothing else
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	c.refresh(true)
	daemon.Ready(log)
	daemon.Poll(ctx, time.Second, reload, c.refresh)
	return nil
}

func (c *copier) refresh(everything bool) {
	if everything {
		watch.Forget(&c.configFile, &c.pair, &c.roots)
	}
	c.follow(&c.configFile, func() error { return c.loadConfig(c.config.Path) }, c.config.Path)
	c.follow(&c.roots, func() error { return c.publish(rootsFile, c.readRoots) }, c.config.Agent.CAFile)
	c.follow(&c.pair, func() error { return c.publish(pairFile, c.readPair) }, c.config.Gate.CertFile, c.config.Gate.KeyFile, c.config.Agent.CAFile)
}

func (c *copier) follow(f *watch.Files, load func() error, paths ...string) {
	if changed, err := f.Follow(load, paths...); changed && err != nil {
		c.log.Error("cannot copy; a running gate keeps what it has", "error", err)
	}
}

func (c *copier) loadConfig(path string) error {
	next, err := gateconfig.Load(path)
	if err != nil {
		return err
	}
	ownKeys, err := gateconfig.OwnKeyPaths(path)
	if err == nil {
		c.config, c.ownKeys = next, ownKeys
		watch.Forget(&c.pair) // the region may be new
	}
	return err
}

// publish writes a copy. If the original is broken it removes the copy, so that
// the gate counts a failed reload, just as if it had read the original itself.
func (c *copier) publish(name string, read func() ([]byte, error)) error {
	path := filepath.Join(c.dir, name)
	data, err := read()
	if err != nil {
		if removal := os.Remove(path); !errors.Is(removal, fs.ErrNotExist) {
			err = errors.Join(err, removal)
		}
		return err
	}
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := renameio.WriteFile(path, data, 0o640, renameio.WithTempDir(c.dir), renameio.WithStaticPermissions(0o640)); err != nil {
		return err
	}
	c.log.Info("copied", "to", path)
	return nil
}

// readPair returns the agent's certificate and key. That they verify is not enough, since whoever owns Nomad's
// directory can replace the CA file too. So that user's links lead nowhere new, and our own keys are refused.
func (c *copier) readPair() ([]byte, error) {
	pair, err := pemfile.ReadForeignPair(c.config.Gate.CertFile, c.config.Gate.KeyFile)
	if err != nil {
		return nil, err
	}
	if err := c.verify(pair); err != nil {
		return nil, fmt.Errorf("%s is not an agent's certificate under %s: %w; check both files and agent.region", c.config.Gate.CertFile, c.config.Agent.CAFile, err)
	}
	for _, place := range c.ownKeys {
		if found, err := findKey(place, pair.Key); err != nil {
			return nil, fmt.Errorf("cannot compare the agent's key with those in %s: %w; check the mount", place, err)
		} else if found != "" {
			return nil, fmt.Errorf("%s is a key of healthcert's own, the same as %s; keep the agent's key outside %s",
				c.config.Gate.KeyFile, found, place)
		}
	}
	key, err := pemfile.EncodeKey(pair.Key)
	return append(pemfile.EncodeCertificates(pair.Chain...), key...), err
}

// verify applies the gate's own rule, by which the earlier CAs still count if the CA file has gone wrong.
func (c *copier) verify(pair pemfile.Pair) error {
	names := c.config.Agent.Names()
	err := protocol.VerifyAgent(pair.Chain, pemfile.Pool(c.cas...), names)
	if err == nil {
		c.vouching = c.cas
	} else if protocol.VerifyAgent(pair.Chain, pemfile.Pool(c.vouching...), names) == nil {
		return nil
	}
	return err
}

func (c *copier) readRoots() ([]byte, error) {
	path := c.config.Agent.CAFile
	data, err := readfile.ForeignBytes(path, readfile.MaxPEM)
	if err != nil {
		return nil, err
	}
	roots, err := pemfile.ParseRoots(path, data)
	if err != nil {
		return nil, pemfile.InFile(path, err)
	}
	for _, skipped := range roots.Skipped {
		c.log.Warn("a root is not trusted", "error", skipped)
	}
	c.cas = roots.Certs
	return pemfile.EncodeCertificates(roots.Certs...), nil
}
