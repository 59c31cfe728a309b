package issuers_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	instanceID   = "i-0123456789abcdef0"
	secretKey    = "not-a-real-secret-key"
	sessionToken = "not-a-real-session-token"
)

// mockAWS is the instance metadata service for the node, and STS, IAM and EC2 for Vault.
func mockAWS() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(w, "imds-token")
	})
	mux.HandleFunc("GET /latest/meta-data/iam/security-credentials/{role...}", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Aws-Ec2-Metadata-Token") != "imds-token":
			w.WriteHeader(http.StatusUnauthorized)
		case r.PathValue("role") == "":
			fmt.Fprint(w, "nomad")
		default:
			fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": "NODE", "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`,
				secretKey, sessionToken, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost { // Vault posts to "//", which the mux would redirect
			mux.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		form, _ := url.ParseQuery(string(body))
		w.Header().Set("Content-Type", "text/xml")
		if !isSigned(r, body) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code></Error></ErrorResponse>")
			return
		}
		fmt.Fprint(w, map[string]string{
			"GetCallerIdentity": `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>
				<Arn>arn:aws:sts::123456789012:assumed-role/nomad/` + instanceID + `</Arn><UserId>AROANOMAD:` + instanceID + `</UserId>
				<Account>123456789012</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`,
			"GetRole": `<GetRoleResponse><GetRoleResult><Role><RoleId>AROANOMAD</RoleId></Role></GetRoleResult></GetRoleResponse>`,
			"DescribeInstances": `<DescribeInstancesResponse><reservationSet><item><instancesSet><item><instanceId>` + instanceID + `</instanceId>
				<imageId>ami-1</imageId><launchTime>2020-01-01T00:00:00Z</launchTime><privateDnsName>node.internal</privateDnsName>
				<instanceState><name>running</name></instanceState></item></instancesSet></item></reservationSet></DescribeInstancesResponse>`,
		}[form.Get("Action")])
	})
}

// isSigned checks a version 4 signature without the SDK that made it.
func isSigned(r *http.Request, body []byte) bool {
	parts := regexp.MustCompile(`Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)`).FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil || parts[1] == "NODE" && r.Header.Get("X-Amz-Security-Token") != sessionToken {
		return false
	}
	scope, names, signature := parts[2], parts[3], parts[4]
	r.Header.Set("Host", r.Host)
	var headers strings.Builder
	for name := range strings.SplitSeq(names, ";") {
		fmt.Fprintf(&headers, "%s:%s\n", name, r.Header.Get(name))
	}
	canonical := fmt.Appendf(nil, "POST\n/\n\n%s\n%s\n%x", &headers, names, sha256.Sum256(body))
	text := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", r.Header.Get("X-Amz-Date"), scope, sha256.Sum256(canonical))
	key := []byte("AWS4" + secretKey)
	for _, step := range append(strings.Split(scope, "/"), text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == signature
}

func logsInWithAWS(t *testing.T, r nodePage) {
	const heading = "Log in with AWS IAM"
	aws := httptest.NewServer(mockAWS())
	defer aws.Close()
	toMock := fmt.Sprintf("auth/aws/config/client endpoint=%[1]s iam_endpoint=%[1]s sts_endpoint=%[1]s sts_region=us-east-1 access_key=VAULT secret_key=%s", aws.URL, secretKey)
	r.Replacements = append(r.Replacements, "auth/aws/config/client", toMock)
	rig.Contains(t, r.Block(t, heading, "sh"), toMock) // or Vault would ask the real AWS
	r.Follow(t, heading)

	// The rig turns the metadata service off, so it is on only together with the mock's address.
	as := func(node string) rig.Cmd {
		return r.saveIssuer(t, heading, "--node", node).With("AWS_EC2_METADATA_SERVICE_ENDPOINT=" + aws.URL)
	}
	const onEC2 = "AWS_EC2_METADATA_DISABLED=false"
	as(instanceID).Exits(t, 1, "there are no AWS credentials")
	as("i-0fedcba9876543210").With(onEC2).Exits(t, 1, "not valid for this role")
	as(instanceID).With(onEC2).Exits(t, 0, "healthcert://"+instanceID+".global.nomad/health")

	issue := r.node.Healthcert(t, "issue").With("AWS_EC2_METADATA_SERVICE_ENDPOINT="+aws.URL, "AWS_ACCESS_KEY_ID=NODE", "AWS_SESSION_TOKEN="+sessionToken)
	rig.Lacks(t, issue.With("AWS_SECRET_ACCESS_KEY=wrong").Exits(t, 1, "SignatureDoesNotMatch").Output(), sessionToken)
	issue = issue.With("AWS_SECRET_ACCESS_KEY=" + secretKey)
	issue.Must(t)
	rig.Edit(t, r.node.Config, "server_id", "region = \"eu-west-1\"\nserver_id")
	issue.Must(t)
	rig.Edit(t, r.node.Config, "vault-prod", "vault-test")
	issue.Exits(t, 1, "X-Vault-AWS-IAM-Server-ID", "server_id")
}
