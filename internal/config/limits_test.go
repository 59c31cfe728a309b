package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhatWouldExhaustTheParserIsRefused(t *testing.T) {
	for _, piece := range []string{"-", "!", "a?b:", "[*]", `["]",`, `(")",`, `{a="}",b=`, `"%{if a}`} {
		_, err := config.Parse(path, []byte("node = "+strings.Repeat(piece, 1001)))
		rig.Fails(t, err, "limit of 1000")
	}
	_, err := config.Parse(path, []byte(`{"node":`+strings.Repeat(`["]",`, 10001)))
	rig.Fails(t, err, "max depth")
	_, err = config.Parse(path, []byte("node = <<END\n"+strings.Repeat("a\n", 2001)+"END\n"))
	rig.Fails(t, err, "limit of 2000")

	ruler := strings.Repeat("-", 5000)
	_, err = config.Parse(path, []byte(fmt.Sprintf("# %s\n%s\nidentity \"hook\" { on_renew = [%q] }", ruler, minimal, ruler)))
	rig.Must(t, err)
}

func TestTheIdentitiesAreLimited(t *testing.T) {
	text := "node = \"a\"\nagent { ca_file = \"ca.pem\" }\n"
	for i := range 1000 {
		text += fmt.Sprintf("identity \"i%d\" {}\n", i)
	}
	_, err := config.Parse(path, []byte(text))
	rig.Must(t, err)
	_, err = config.Parse(path, []byte(text+`identity "more" {}`))
	rig.Fails(t, err, "the limit is 1000")
}

func TestACommentAboveJSONIsNamed(t *testing.T) {
	_, err := config.Parse(path, []byte("// managed by Ansible\n"+fullJSON))
	rig.Fails(t, err, "JSON has no comments")
	_, err = config.Parse(path, []byte("// managed by Ansible\n"+minimal))
	rig.Must(t, err)
}
