package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// enrol returns a node and the bootstrap that its user data asks for. The node's /etc is in a directory, and its instance is rig.AWSInstanceID.
func enrol(t *testing.T, vault *rig.Vault, ca rig.Cert, variables rig.Fields, env ...string) (*rig.Node, rig.Cmd) {
	t.Helper()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: ca}))
	variables["vault"] = vaultVariable(t, vault)
	text, rendered := userData(t, variables)
	rig.Lacks(t, text, vault.RootToken)
	local := strings.NewReplacer("/etc/healthcert/", n.Dir+"/etc/healthcert/", "/var/lib/healthcert", n.StateDir)
	config := decode(t, rendered)
	for _, file := range config.Files {
		rig.Write(t, filepath.Join(n.Dir, file.Path), local.Replace(file.Content))
	}
	for _, args := range config.Commands {
		for i := range args {
			args[i] = local.Replace(args[i])
		}
		rig.Command(args...).With("INSTANCE_ID=" + rig.AWSInstanceID).Must(t)
	}
	args := strings.Split(rig.Read(t, n.Dir+"/etc/healthcert/bootstrap.args"), "\n")
	chosen := slices.Clone(args[:2]) // the node and the issuer; most others are paths and users of a real machine
	for _, arg := range args[2:] {
		if strings.HasPrefix(arg, "--crl") {
			chosen = append(chosen, arg)
		}
	}
	return n, n.Bootstrap(t, chosen...).With(env...)
}

func TestTheTerraformPage(t *testing.T) {
	t.Parallel()
	vault, ca := rig.StartVault(t), rig.NomadCA(t)
	w, page := newWorkspace(t, "tofu", "."), rig.OpenPage(t, "terraform.md", ca)
	page.Env = slices.Concat(page.Env, w.env, vault.Env(), []string{"TF_CLI_ARGS_apply=-auto-approve"})
	page.Replacements = []string{"https://vault.example.com:8200", vault.URL}
	rig.Must(t, os.CopyFS(filepath.Join(page.Dir, "healthcert/deploy/terraform"), os.DirFS(w.dir)))
	rig.Write(t, filepath.Join(page.Dir, "main.tf"), page.Block(t, "Use the modules", "hcl"))
	page.Follow(t, "Use the modules")
	rig.Equal(t, strings.TrimSpace(vault.Read(t, "healthcert/cert/ca").Text(t, "certificate")), strings.TrimSpace(rig.Read(t, filepath.Join(page.Dir, "delegate/cert.pem"))))
	wrapped := page.Command(t, "Make a secret ID").Must(t)
	rig.Contains(t, vault.Write(t, "sys/wrapping/unwrap", rig.Fields{"token": wrapped}).Data.JSON(t), "secret_id")

	t.Run("a stolen AppRole", func(t *testing.T) { replacesAStolenAppRole(t, page, vault, ca) })
	t.Run("a delegate on a new key", func(t *testing.T) { revokesUnderTheOldDelegate(t, page, vault, ca) })
}

func TestTerraformVault(t *testing.T) {
	t.Parallel()
	vault, ca := rig.StartVault(t), rig.NomadCA(t)
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/xml")
		fmt.Fprint(w, `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>
<Arn>arn:aws:sts::111122223333:assumed-role/node-3/i-1</Arn><UserId>AROAEXAMPLE:i-1</UserId><Account>111122223333</Account>
</GetCallerIdentityResult></GetCallerIdentityResponse>`)
	}))
	t.Cleanup(sts.Close)
	variables := rig.Fields{
		"roles":         []string{"health", "metrics", "jwks"},
		"approle_nodes": []string{"node-1", "node-2.rack_1"},
		"aws_nodes":     rig.Fields{"node-3": "arn:aws:iam::111122223333:role/node-3"},
		"aws":           rig.Fields{"sts_endpoint": sts.URL, "sts_region": "us-east-1", "server_id": "test", "resolve_unique_ids": false},
	}
	w := provisionVault(t, vault, ca, variables)

	t.Run("the role and the policy are those that healthcert prints", func(t *testing.T) {
		for _, role := range []string{"health", "metrics", "jwks"} {
			_, err := vault.API().OK(http.MethodPost, "/v1/healthcert/roles/printed", rig.Program(t, "healthcert", "config", "vault-role", "--role", role).Must(t))
			rig.Must(t, err)
			applied, printed := vault.Read(t, "healthcert/roles/healthcert-"+role), vault.Read(t, "healthcert/roles/printed")
			rig.Contains(t, applied.JSON(t), "nomad/"+role)
			rig.Equal(t, applied.JSON(t), printed.JSON(t))
		}
		printed := rig.Program(t, "healthcert", "config", "vault-policy", "--mount", "healthcert", "--role", "health", "--role", "metrics", "--role", "jwks").Must(t)
		rig.Equal(t, vault.Read(t, "sys/policies/acl/healthcert-node").Text(t, "policy"), printed)
	})

	t.Run("the mount truncates and tidies", func(t *testing.T) { assertKeepsSigningAndTidies(t, vault) })

	t.Run("an AppRole issues for its own node alone", func(t *testing.T) {
		login := output[map[string]rig.Fields](t, w, "approle")["node-1"]
		login["secret_id_file"] = rig.Write(t, filepath.Join(rig.Dir(t), odd), vault.Wrap(t, "auth/healthcert-approle/role/node-1/secret-id", nil))
		n, bootstrap := enrol(t, vault, ca, rig.Fields{"name": "node-1", "approle": login})
		bootstrap.Must(t)
		n.Healthcert(t, "issue").Exits(t, 0, "issued healthcert://node-1.global.nomad/health")
		rig.Edit(t, n.Config, `"node-1"`, `"node-2.rack_1"`)
		n.Healthcert(t, "issue").Exits(t, 1, "URI Subject Alternative Names")
	})

	t.Run("an IAM role issues", func(t *testing.T) {
		n, bootstrap := enrol(t, vault, ca, rig.Fields{"name": "node-3", "aws": output[map[string]rig.Fields](t, w, "aws")["node-3"]},
			"AWS_ACCESS_KEY_ID=AKIAEXAMPLE", "AWS_SECRET_ACCESS_KEY=example")
		bootstrap.Must(t)
		rig.Equal(t, rig.LoadIdentity(t, n.Identity).Leaf().URIs[0].String(), "healthcert://node-3.global.nomad/health")
	})

	t.Run("a second plan is empty, and the state holds no secret", func(t *testing.T) {
		w.command("plan", "-detailed-exitcode").Exits(t, 0, "No changes")
		state := rig.Read(t, filepath.Join(w.dir, "terraform.tfstate"))
		rig.Contains(t, state, "BEGIN CERTIFICATE")
		rig.Lacks(t, state, "PRIVATE KEY", vault.RootToken, `"secret_id":`)
	})

	t.Run("a delegate of another CA takes over", func(t *testing.T) {
		first := vault.Read(t, "healthcert/issuer/default").Text(t, "issuer_id")
		w.delegate(t, rig.NewCA(t), variables)
		assertKeepsSigningAndTidies(t, vault)
		firstsCRL, err := vault.API().Get("/v1/healthcert/issuer/" + first + "/crl/der")
		rig.Must(t, err)
		rig.Must(t, vault.API().Answers(output[string](t, w, "crl_path"), firstsCRL)()) // one key has one CRL
		rig.Equal(t, strings.TrimSpace(vault.Read(t, "healthcert/issuer/default").Text(t, "certificate")), strings.TrimSpace(variables.Text(t, "delegate_certificate")))
	})

	t.Run("nodes may revoke only if asked, and then get no CRL", func(t *testing.T) {
		rules := func() string { return vault.Read(t, "sys/policies/acl/healthcert-node").Text(t, "policy") }
		rig.Lacks(t, rules(), "healthcert/revoke")
		rig.Contains(t, w.command("output").Must(t), "crl_path")
		variables["no_revoke"] = false
		w.apply(t, variables)
		printed := rig.Program(t, "healthcert", "config", "vault-policy", "--mount", "healthcert", "--revoke",
			"--role", "health", "--role", "metrics", "--role", "jwks")
		rig.Equal(t, rules(), printed.Must(t))
		rig.Lacks(t, w.command("output").Must(t), "crl_path")
	})

	t.Run("names that Vault would read as patterns are refused", func(t *testing.T) {
		bad := maps.Clone(variables)
		maps.Copy(bad, rig.Fields{
			"mount": `a"b`, "region": "a b", "issuer": "a/b", "approle_nodes": []string{"node-*"},
			"aws_nodes": rig.Fields{"a": "arn:aws:iam::111122223333:role/shared", "b": "arn:aws:iam::111122223333:role/shared"},
		})
		w.set(t, bad)
		w.command("plan").Exits(t, 1, "The mount goes into", "A region may hold", "An issuer needs", "A node name may hold", "Give each node an IAM role")
	})
}

type cloudConfig struct {
	Commands [][]string `json:"bootcmd"`
	Files    []struct {
		Path, Content string
	} `json:"write_files"`
}

const argsFile = "/etc/healthcert/bootstrap.args"

// byPath returns the content of each file.
func (c cloudConfig) byPath() map[string]string {
	files := map[string]string{}
	for _, file := range c.Files {
		files[file.Path] = file.Content
	}
	return files
}

// decode reads the user data of an applied node module.
func decode(t *testing.T, w workspace) (config cloudConfig) {
	t.Helper()
	console := w.command("console")
	console.Stdin = `jsonencode(yamldecode(jsondecode(file("terraform.tfstate")).outputs.user_data.value))`
	text, err := strconv.Unquote(strings.TrimSpace(console.Must(t)))
	rig.Must(t, err)
	// The console prints HCL, which escapes ${ as $${ and %{ as %%{.
	rig.Must(t, json.Unmarshal([]byte(strings.NewReplacer("$${", "${", "%%{", "%{").Replace(text)), &config))
	return config
}

func TestTerraformNode(t *testing.T) {
	t.Parallel()
	good := rig.Fields{
		"name": "node-1", "vault": rig.Fields{"address": "https://vault.invalid", "mount": "healthcert"},
		"approle":      rig.Fields{"mount": "approle", "role_id": "id"},
		"nomad_config": []string{"/" + odd}, "consul_config_dir": "/" + odd, "commands": [][]string{{"echo", odd}},
		"crl": []string{"/" + odd}, "public_addresses": []string{"203.0.113.0/24", "2001:db8::1"},
		"checker": "haproxy", "group": "lb",
	}
	text, w := userData(t, good)
	rig.Equal(t, strings.HasPrefix(text, "#cloud-config\n"), true)
	config := decode(t, w)
	rig.Equal(t, config.Commands[0][1], odd)
	files := config.byPath()
	rig.Contains(t, files[argsFile], "\n--nomad-config=/"+odd+"\n", "\n--crl=/"+odd+"\n",
		"\n--checker=haproxy\n", "\n--group=lb\n", "\n--consul-config-dir=/"+odd+"\n")
	for _, unit := range []string{"healthcert", "healthcert-renew"} {
		rig.Equal(t, files["/etc/systemd/system/"+unit+".service.d/addresses.conf"], "[Service]\nIPAddressDeny=any\n"+
			"IPAddressAllow=localhost link-local 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7 "+
			"203.0.113.0/24 2001:db8::1\n")
	}

	// By default, the module leaves every choice to first boot, and writes only healthcert's own files.
	w.apply(t, rig.Fields{"name": good["name"], "vault": good["vault"], "approle": good["approle"]})
	files = decode(t, w).byPath()
	rig.Equal(t, files[argsFile],
		"--node=node-1\n--issuer-config=/etc/healthcert/issuer.json\n--nomad-config=/etc/nomad.d\n")
	for path := range files {
		rig.Equal(t, filepath.Dir(path), "/etc/healthcert")
	}

	for _, refusal := range []struct {
		change rig.Fields
		want   string
	}{
		{rig.Fields{"name": odd}, "A node name may hold"},
		{rig.Fields{"name": nil}, "Give a name"},
		{rig.Fields{"nomad_config": []string{"/etc\n--undo"}}, "control character"},
		{rig.Fields{"public_addresses": []string{"any\nUser=root"}}, "Give IP addresses"},
		{rig.Fields{"checker": "nagios"}, "Choose consul, http"},
		{rig.Fields{"checker": "consul-script"}, "This checker is retired"},
		{rig.Fields{"checker": "consul-ttl"}, "This checker is retired"},
		{rig.Fields{"checker": "consul-http"}, "upgrade the package"},
		{rig.Fields{"approle": nil}, "Set one of"},
	} {
		bad := maps.Clone(good)
		maps.Copy(bad, refusal.change)
		w.set(t, bad)
		w.command("plan").Exits(t, 1, refusal.want)
	}
}

// The example uses both modules, so this validates all three in each tool.
func TestTerraformAWS(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"tofu", "terraform"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, program, "aws")
			w.command("fmt", "-check", "-diff", "-recursive", "..").Must(t)
			w.command("init").Must(t)
			w.command("validate").Exits(t, 0, "The configuration is valid.")
			if program == "tofu" {
				w.command("test").Exits(t, 0, "2 passed, 0 failed")
			}
		})
	}
}

func TestTheAWSExampleGrantsOnlyTheseActions(t *testing.T) {
	t.Parallel()
	policies := rig.Read(t, inRepo("deploy/terraform/aws/iam.tf"))
	var actions []string
	for _, match := range regexp.MustCompile(`Action += \["(\w+:\w+)"\]`).FindAllStringSubmatch(policies, -1) {
		actions = append(actions, match[1])
	}
	rig.Equal(t, len(actions), strings.Count(policies, "Effect"))
	rig.Equal(t, strings.Join(actions, " "),
		"sts:AssumeRole ec2:DescribeInstances secretsmanager:GetSecretValue iam:GetRole ec2:DescribeInstances")
}
