package vault_test

import (
	"testing"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// Each expected ID is what this test printed at commit 8caf49d. If one changes,
// an upgrade reissues every certificate that was obtained with that login.
func TestTheIDIsTheSameAsInTheFirstRelease(t *testing.T) {
	t.Chdir(t.TempDir())
	rig.Write(t, "wrapped", "a-wrapping-token\n")
	token := vault.Token{File: "/run/my token"}
	appRole := vault.AppRole{Mount: "fleet", RoleIDFile: "role-id", SecretIDFile: "secret-id"}
	wrapped := vault.AppRole{Mount: "fleet", RoleIDFile: "role-id", SecretIDFile: "wrapped", UnwrapDir: "state"}
	cert := vault.Cert{Mount: "agents", Role: "nœud", CertFile: `"cert".pem`, KeyFile: "{key}%s.pem"}
	aws := vault.AWS{Mount: "ec2", Role: "nomad", Region: "eu-west-1", ServerID: "vault-prod"}
	kubernetes := vault.Kubernetes{Mount: "cluster", Role: "checker", TokenFile: "/run/jwt"}
	for name, c := range map[string]struct {
		auth vault.Auth
		want string
	}{
		"no Auth":                 {nil, "02b47487689893d07dd5b551ba709d7e5808678bdb65a3c30e3bfeed11dfbe97"},
		"Token":                   {token, "22c016fed4c7527a4a460c84533b9040e80c6ca89eb485939408d6843ac8aa2f"},
		"Token pointer":           {&token, "e98c904d3f0dd7c3e12e76afea62c1411cb7fc2c8378b7028ea470fdb485a549"},
		"AppRole":                 {appRole, "5233816be8c8c97b353c992a308b39b517c4087b8a7d10b7d00dc99cd6d79596"},
		"AppRole pointer":         {&appRole, "ccde8d12295c572a2a1e133400fea3536411be7e09991bbface3a507ec5057dd"},
		"wrapped AppRole":         {wrapped, "0b3fc44606e024e399fb48996b7318a02167d8021b74417875c34779230552e3"},
		"wrapped AppRole pointer": {&wrapped, "2e4133b2885194cf02c79070279c537550251cae7cf0ee9c22eedb754173fd26"},
		"Cert":                    {cert, "ca85753cd2241f4f8418a3fa67f4bbedfef58380b58a7b69e650f7bfd197d352"},
		"Cert pointer":            {&cert, "5aad86f698a40ab57b63ceede84ca96776fb810ae51951592bfd27a85a38a0ce"},
		"AWS":                     {aws, "4b974b497dd80188eefc062423c9825612ae55160d05bf64ac0d9a9424c80217"},
		"AWS pointer":             {&aws, "a7747f089d40f77fbd098c6b05a7af07bc666ce0580fa32faa4253565c3cb8de"},
		"Kubernetes":              {kubernetes, "f8be1d2572eaf76f338a0a80553ab1b20c312922721172af2438377061d4879c"},
		"Kubernetes pointer":      {&kubernetes, "aef24f9a8c315011660e0ee153aad9416810ad9ea14d89d6110beeaa72919b9f"},
		"empty Token":             {vault.Token{}, "02b47487689893d07dd5b551ba709d7e5808678bdb65a3c30e3bfeed11dfbe97"},
		"empty AppRole":           {vault.AppRole{}, "8dfb81f5e7c2f5820bbc6e862115373d7e0077ec551784ca11b28f8c8afb5088"},
		"empty Cert":              {vault.Cert{}, "6c011ab3ec48836d6e6fcb1028f0abcfbbe8a432e80a1eb48d91d91f39dc6281"},
		"empty AWS":               {vault.AWS{}, "db4729209e189b0b29a0e009ca811b27e48ab6153b7385cd91f8896f2ad60777"},
		"empty Kubernetes":        {vault.Kubernetes{}, "f9013a8fdd12b89e5596f3d686959ce16464f99d642cf6f5ded1d543333980c7"},
	} {
		t.Run(name, func(t *testing.T) {
			i := vault.Issuer{Address: "https://vault.example.com:8200/", Namespace: "ops", Auth: c.auth}
			rig.Equal(t, i.Describe(conformance.Profile(t, policy.Health)).ID, "vault "+c.want)
		})
	}
}
