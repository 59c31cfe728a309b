package issuers_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// followAWSLogin follows the page with a mock in place of AWS.
func (r nodePage) followAWSLogin(t *testing.T, mockURL string) {
	t.Helper()
	const heading = "Log in with AWS IAM"
	toMock := fmt.Sprintf("auth/aws/config/client endpoint=%[1]s iam_endpoint=%[1]s sts_endpoint=%[1]s "+
		"sts_region=us-east-1 access_key=VAULT secret_key=%s", mockURL, rig.AWSSecretKey)
	r.Replacements = append(r.Replacements, "auth/aws/config/client", toMock)
	rig.Contains(t, r.Block(t, heading, "sh"), toMock) // or Vault would ask the real AWS
	r.Follow(t, heading)
}

// The instance that replaces rig.AWSInstanceID, and the access key by which STS knows it.
const (
	nextInstanceID = "i-0fedcba9876543210"
	nextAccessKey  = "NEXT"
)

// mockOfTwoInstances is rig.MockAWS, and also knows the instance nextInstanceID.
func mockOfTwoInstances() http.HandlerFunc {
	aws := rig.MockAWS()
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply := httptest.NewRecorder()
		aws.ServeHTTP(reply, r)
		text := reply.Body.String()
		isFromNext := strings.Contains(r.Header.Get("Authorization"), "Credential="+nextAccessKey+"/")
		if isFromNext || bytes.Contains(body, []byte(nextInstanceID)) {
			text = strings.ReplaceAll(text, rig.AWSInstanceID, nextInstanceID)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		fmt.Fprint(w, text)
	}
}

func logsInWithAWS(t *testing.T, r nodePage) {
	const heading = "Log in with AWS IAM"
	aws := httptest.NewServer(rig.MockAWS())
	defer aws.Close()
	r.followAWSLogin(t, aws.URL)

	// The rig turns the metadata service off, so it is on only together with the mock's address.
	as := func(node string) rig.Cmd {
		return r.saveIssuer(t, heading, "--node", node).With("AWS_EC2_METADATA_SERVICE_ENDPOINT=" + aws.URL)
	}
	const onEC2 = "AWS_EC2_METADATA_DISABLED=false"
	as(rig.AWSInstanceID).Exits(t, 1, "there are no AWS credentials")
	as(nextInstanceID).With(onEC2).Exits(t, 1, "not valid for this role")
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
