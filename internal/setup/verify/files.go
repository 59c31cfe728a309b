package verify

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// A fileService is what verify needs of a service in our Consul file.
type fileService struct {
	ID, Name, Address, Token string
	Port                     int
	Tags                     []string
	Checks                   [1]struct {
		ID, Notes, HTTP, TCP string
		Args                 []string
	}
}

func (s fileService) asRegistered() consul.Service {
	return consul.Service{ID: s.ID, Service: s.Name, Address: s.Address, Port: s.Port, Tags: s.Tags}
}

// checkTarget returns what the service's check asks, without the path of healthprobe.
func (s fileService) checkTarget() string {
	check := s.Checks[0]
	if len(check.Args) > 0 {
		return strings.Join(check.Args[1:], " ")
	}
	return check.HTTP + check.TCP
}

// spec returns the Spec of the node's checker, which is zero if set-up chose none.
func (n node) spec() checker.Spec {
	spec, _ := checker.Lookup(n.Checker)
	return spec
}

// daemonSpecs returns the Spec of each of the node's checkers that has a daemon.
func (n node) daemonSpecs() (specs []checker.Spec) {
	if n.spec().Daemon != nil {
		specs = append(specs, n.spec())
	}
	if publisher, _ := checker.Lookup(checker.JWKS); n.Checker != checker.JWKS && checker.Publishes(n.config) {
		specs = append(specs, publisher)
	}
	return specs
}

func (n node) consulFilePath() string {
	return filepath.Join(n.ConsulConfigDir, "healthcert-"+n.config.Node+".json")
}

// readConsulFile returns the services in our Consul file, or none if the checker has no such file.
func (n node) readConsulFile() ([]fileService, error) {
	if !n.spec().DefinesServices {
		return nil, nil
	}
	text, err := readfile.Text(n.consulFilePath(), readfile.MaxConfig)
	if err != nil {
		return nil, err
	}
	services, err := parseConsulFile(text)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", n.consulFilePath(), err)
	}
	return services, nil
}

func parseConsulFile(text []byte) ([]fileService, error) {
	var file struct{ Services []fileService }
	err := json.Unmarshal(text, &file)
	return file.Services, err
}
