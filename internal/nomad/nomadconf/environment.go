package nomadconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// environmentFile is the EnvironmentFile of Nomad's packaged unit.
const environmentFile = "nomad.env"

// These patterns follow systemd.exec(5). Libraries for .env files do not: they expand $NAME,
// end a value at a #, and refuse lines that systemd skips.
const (
	blanks          = `[ \t]*`
	quotedPattern   = `'[^']*'|"(?:\\.|[^"\\])*"`
	namePattern     = `^` + blanks + `(\w+)` + blanks + `=`
	quotedParts     = `((?:` + blanks + `(?:` + quotedPattern + `))*)`
	unquotedPattern = `((?:` + blanks + `(?:\\.|[^\\ \t\n]))*)`
)

var (
	// assignment matches a name, the quoted parts that start its value, and the unquoted rest.
	assignment   = regexp.MustCompile(`(?ms)` + namePattern + quotedParts + blanks + unquotedPattern)
	quoted       = regexp.MustCompile(`(?s)` + quotedPattern)
	quotedEscape = regexp.MustCompile("\\\\(?:\n|([\"\\\\`$]))")
	bareEscape   = regexp.MustCompile(`\\(?:\n|(.))`)
)

// keepVariable adds a variable to env if it bears on how Nomad reaches Consul. Of one that may hold a secret, such
// as Nomad's token or the path of its token file, it keeps only the name.
func keepVariable(env map[string]string, name, value string) {
	switch {
	case consul.IsPlainVariable(name):
		env[name] = value
	case strings.HasPrefix(name, "CONSUL_"):
		env[name] = ""
	}
}

// addVariables adds what keepVariable keeps. The keys are the variables' names, which no setting has.
func (s settings) addVariables(all map[string]string, source string) {
	kept := map[string]string{}
	for name, value := range all {
		keepVariable(kept, name, value)
	}
	for name, value := range kept {
		s[key(name)] = setting{text: value, file: source}
		if strings.HasPrefix(name, "CONSUL_") {
			s[consulMentioned] = setting{text: "true"}
		}
	}
}

// addEnvironment adds the variables from the nomad.env in each config directory, or beside each config file.
func (s settings) addEnvironment(configPaths []string) error {
	var problem error
	for _, dir := range configPaths {
		if info, err := os.Stat(dir); err == nil && !info.IsDir() {
			dir = filepath.Dir(dir)
		}
		path := filepath.Join(dir, environmentFile)
		text, err := readfile.Foreign(path, readfile.MaxConfig)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			problem = err
		}
		s.addVariables(ParseEnvironment(string(text)), path)
	}
	return problem
}

// ParseEnvironment returns the variables in a systemd EnvironmentFile.
func ParseEnvironment(text string) map[string]string {
	variables := map[string]string{}
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		name, quotedStart, unquotedRest := match[1], match[2], match[3]
		var value strings.Builder
		for _, part := range quoted.FindAllString(quotedStart, -1) {
			inside := part[1 : len(part)-1]
			if part[0] == '"' {
				inside = quotedEscape.ReplaceAllString(inside, "$1")
			}
			value.WriteString(inside)
		}
		variables[name] = value.String() + bareEscape.ReplaceAllString(unquotedRest, "$1")
	}
	return variables
}
