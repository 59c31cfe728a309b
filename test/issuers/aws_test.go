package issuers_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func logsInWithAWS(t *testing.T, r nodePage) {
	const heading = "Log in with AWS IAM"
	aws := httptest.NewServer(rig.MockAWS())
	defer aws.Close()
	toMock := fmt.Sprintf("auth/aws/config/client endpoint=%[1]s iam_endpoint=%[1]s sts_endpoint=%[1]s sts_region=us-east-1 access_key=VAULT secret_key=%s", aws.URL, rig.AWSSecretKey)
	r.Replacements = append(r.Replacements, "auth/aws/config/client", toMock)
	rig.Contains(t, r.Block(t, heading, "sh"), toMock) // or Vault would ask the real AWS
	r.Follow(t, heading)

	// The rig turns the metadata service off, so it is on only together with the mock's address.
	as := func(node string) rig.Cmd {
		return r.saveIssuer(t, heading, "--node", node).With("AWS_EC2_METADATA_SERVICE_ENDPOINT=" + aws.URL)
	}
	const onEC2 = "AWS_EC2_METADATA_DISABLED=false"
	as(rig.AWSInstanceID).Exits(t, 1, "there are no AWS credentials")
	as("i-0fedcba9876543210").With(onEC2).Exits(t, 1, "not valid for this role")
	as(rig.AWSInstanceID).With(onEC2).Exits(t, 0, "healthcert://"+rig.AWSInstanceID+".global.nomad/health")

	issue := r.node.Healthcert(t, "issue").With("AWS_EC2_METADATA_SERVICE_ENDPOINT="+aws.URL, "AWS_ACCESS_KEY_ID=NODE", "AWS_SESSION_TOKEN="+rig.AWSSessionToken)
	rig.Lacks(t, issue.With("AWS_SECRET_ACCESS_KEY=wrong").Exits(t, 1, "SignatureDoesNotMatch").Output(), rig.AWSSessionToken)
	issue = issue.With("AWS_SECRET_ACCESS_KEY=" + rig.AWSSecretKey)
	issue.Must(t)
	rig.Edit(t, r.node.Config, "server_id", "region = \"eu-west-1\"\nserver_id")
	issue.Must(t)
	rig.Edit(t, r.node.Config, "vault-prod", "vault-test")
	issue.Exits(t, 1, "X-Vault-AWS-IAM-Server-ID", "server_id")
}
