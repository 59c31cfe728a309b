package node

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
)

// The libraries that reach the issuer and the CRL sources read the process's environment, and Go reads the proxy and
// the system's CAs only once. So this file changes the environment itself, and must do so before the first request.

// The EnvironmentFiles of the renewer's units. Comments call the two together "issuer.env".
const (
	IssuerEnv       = "/etc/healthcert/issuer.env"
	SecretIssuerEnv = config.DefaultStateDir + "/" + config.SecretsDir + "/issuer.env"
)

// WhereVariablesGo completes a remedy such as "put them in".
const WhereVariablesGo = "the issuer block or " + IssuerEnv + ", and a token or key in " + SecretIssuerEnv

// IssuerVariables are the environment variables that bear on reaching the issuer and the sources of CRLs.
type IssuerVariables struct {
	// inFile holds the variables in issuer.env. It is empty if the packaged units do not read this config.
	inFile map[string]string
	// onlyInShell names the variables that this command was started with, and that issuer.env lacks or sets otherwise.
	onlyInShell []string
}

// IsFromShell reports whether this process has a variable that the renewer's unit will not get.
func (v IssuerVariables) IsFromShell(name string) bool { return os.Getenv(name) != v.inFile[name] }

func isIssuerVariable(name string) bool {
	return strings.HasPrefix(name, "VAULT_") || strings.HasPrefix(name, "AWS_") || slices.Contains([]string{
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
		"SSL_CERT_FILE", "SSL_CERT_DIR",
	}, name)
}

// UseIssuerEnv gives this process the variables in issuer.env, if the packaged units read the config. They replace
// the shell's, so that a command run by hand logs in as the node, and the node's token goes to no other Vault.
func (h Host) UseIssuerEnv(configPath string) error {
	variables, err := h.readIssuerVariables(configPath)
	if err != nil {
		return err
	}
	return variables.set()
}

// chooseVariables sets the environment for a request. An "up" that starts the packaged units runs with the
// renewer's variables alone, so that whatever works now will also work at the first renewal.
func (h Host) chooseVariables(r Request) (IssuerVariables, error) {
	if r.Goal.takesDown() { // it asks no issuer, and a broken issuer.env must not stop it
		return IssuerVariables{}, nil
	}
	variables, err := h.readIssuerVariables(r.ConfigPath)
	if err != nil {
		return variables, err
	}
	startsUnits := r.Goal == Up && !r.NoStart && h.Systemd.Running && r.ConfigPath == h.UnitConfig
	if startsUnits {
		for _, name := range variables.onlyInShell {
			_ = os.Unsetenv(name) // never fails on Unix
		}
	}
	return variables, variables.set()
}

func (h Host) readIssuerVariables(configPath string) (v IssuerVariables, err error) {
	if path, _ := filepath.Abs(configPath); path == h.UnitConfig {
		v.inFile, err = readEnvFiles(h.UnitEnvFiles)
	}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		// An operator's ban on the metadata service always holds. It cannot make a broken login look good.
		isBan := name == "AWS_EC2_METADATA_DISABLED" && strings.EqualFold(value, "true")
		if isIssuerVariable(name) && value != "" && value != v.inFile[name] && !isBan {
			v.onlyInShell = append(v.onlyInShell, name)
		}
	}
	slices.Sort(v.onlyInShell)
	return v, err
}

// readEnvFiles returns the issuer's variables in systemd EnvironmentFiles.
func readEnvFiles(paths []string) (map[string]string, error) {
	variables := map[string]string{}
	for _, path := range paths {
		text, err := readfile.Text(path, readfile.MaxConfig)
		// A file may hold a token, and so be closed to a user who only runs status or verify.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return nil, problemf("correct or remove that file", "%w", err)
		}
		maps.Copy(variables, nomadconf.ParseEnvironment(string(text)))
	}
	maps.DeleteFunc(variables, func(name, _ string) bool { return !isIssuerVariable(name) })
	return variables, nil
}

func (v IssuerVariables) set() error {
	for name, value := range v.inFile {
		if err := os.Setenv(name, value); err != nil {
			return problemf("correct that line", "%s in issuer.env cannot be set: %w", name, err)
		}
	}
	return nil
}

// renewerLacks reports whether the running renewer was started before issuer.env got its present variables.
func (h Host) renewerLacks(ctx context.Context, v IssuerVariables) bool {
	if len(v.inFile) == 0 {
		return false
	}
	pid, _ := strconv.Atoi(h.Systemd.Property(ctx, RenewerUnit, "MainPID")) // 0 if it is not running
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	has, _ := process.Environ() // if it cannot be read, a restart makes sure
	for name, value := range v.inFile {
		if !slices.Contains(has, name+"="+value) {
			return true
		}
	}
	return false
}

// IgnoredVariables returns the problem to report beside a failure to reach the issuer or a source of CRLs.
// It returns nil unless this command has ignored variables of the operator's shell.
func (s Spec) IgnoredVariables() error {
	if !s.startsUnits() || len(s.Variables.onlyInShell) == 0 {
		return nil
	}
	return problemf("put what the renewer needs in "+WhereVariablesGo,
		"up has ignored this shell's %s, which the renewer's unit would not get",
		strings.Join(s.Variables.onlyInShell, ", "))
}
