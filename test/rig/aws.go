package rig

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// The one instance that MockAWS knows. It runs as arn:aws:iam::123456789012:role/nomad.
const (
	AWSInstanceID   = "i-0123456789abcdef0"
	AWSSecretKey    = "not-a-real-secret-key"
	AWSSessionToken = "not-a-real-session-token"
)

// MockAWS is the instance metadata service for the node, and STS, IAM and EC2 for Vault.
func MockAWS() http.Handler {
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
				AWSSecretKey, AWSSessionToken, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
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
		if !isSignedForAWS(r, body) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code></Error></ErrorResponse>")
			return
		}
		fmt.Fprint(w, map[string]string{
			"GetCallerIdentity": `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>
				<Arn>arn:aws:sts::123456789012:assumed-role/nomad/` + AWSInstanceID + `</Arn><UserId>AROANOMAD:` + AWSInstanceID + `</UserId>
				<Account>123456789012</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`,
			"GetRole": `<GetRoleResponse><GetRoleResult><Role><RoleId>AROANOMAD</RoleId></Role></GetRoleResult></GetRoleResponse>`,
			"DescribeInstances": `<DescribeInstancesResponse><reservationSet><item><instancesSet><item><instanceId>` + AWSInstanceID + `</instanceId>
				<imageId>ami-1</imageId><launchTime>2020-01-01T00:00:00Z</launchTime><privateDnsName>node.internal</privateDnsName>
				<instanceState><name>running</name></instanceState></item></instancesSet></item></reservationSet></DescribeInstancesResponse>`,
		}[form.Get("Action")])
	})
}

// isSignedForAWS checks a version 4 signature without the SDK that made it.
func isSignedForAWS(r *http.Request, body []byte) bool {
	parts := regexp.MustCompile(`Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)`).FindStringSubmatch(r.Header.Get("Authorization"))
	if parts == nil || parts[1] == "NODE" && r.Header.Get("X-Amz-Security-Token") != AWSSessionToken {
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
	key := []byte("AWS4" + AWSSecretKey)
	for _, step := range append(strings.Split(scope, "/"), text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == signature
}
