package vault

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

// AWS logs in with a signed sts:GetCallerIdentity request, which Vault passes
// on to AWS. The credentials are AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
// AWS_SESSION_TOKEN, or else those of the EC2 instance's profile.
type AWS struct {
	// Mount defaults to "aws".
	Mount string
	// Role defaults, in Vault, to the name of the IAM role.
	Role string
	// Region is the mount's sts_region. Without it, the request is for the global endpoint.
	Region string
	// ServerID is the mount's iam_server_id_header_value, if it has one.
	ServerID string
}

// Login implements Auth.
func (a AWS) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	s := sessionOf(ctx, client)
	credentials, err := awsCredentials(ctx)
	if err != nil {
		return nil, fmt.Errorf("there are no AWS credentials: %s; give the instance a profile, "+
			"or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", s.secrets.Quote(err.Error()))
	}
	const body = "Action=GetCallerIdentity&Version=2011-06-15"
	stsRequest, err := http.NewRequestWithContext(ctx, http.MethodPost, a.endpoint(), strings.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("the AWS region %q is wrong: %w", a.Region, err)
	}
	stsRequest.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	if a.ServerID != "" {
		stsRequest.Header.Set("X-Vault-AWS-IAM-Server-ID", a.ServerID)
	}
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	region := cmp.Or(a.Region, "us-east-1") // the global endpoint's region
	if err := v4.NewSigner().SignHTTP(ctx, credentials, stsRequest, digest, "sts", region, time.Now()); err != nil {
		return nil, fmt.Errorf("signing the AWS request: %w", err)
	}
	headers, err := json.Marshal(stsRequest.Header)
	if err != nil {
		return nil, err
	}
	encode := base64.StdEncoding.EncodeToString
	// Whoever has the signed headers can log in as this node for 15 minutes.
	s.secrets = append(s.secrets, encode(headers), stsRequest.Header.Get("Authorization"), credentials.SessionToken)
	return s.loginAt(ctx, cmp.Or(a.Mount, "aws"), fields{
		"role":                    a.Role,
		"iam_http_request_method": stsRequest.Method,
		"iam_request_url":         encode([]byte(stsRequest.URL.String())),
		"iam_request_headers":     encode(headers),
		"iam_request_body":        encode([]byte(body)),
	}, "check that the role is bound to this IAM principal, that region and server_id are as Vault has them")
}

func (a AWS) endpoint() string {
	switch {
	case a.Region == "":
		return "https://sts.amazonaws.com/"
	case strings.HasPrefix(a.Region, "cn-"):
		return "https://sts." + a.Region + ".amazonaws.com.cn/"
	}
	return "https://sts." + a.Region + ".amazonaws.com/"
}

// awsCredentials returns the credentials in the environment, or else the instance
// profile's. The SDK's default chain is not used, because its SSO and STS clients
// would add to the memory of every renewer.
func awsCredentials(ctx context.Context) (aws.Credentials, error) {
	given := aws.Credentials{
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
		SessionToken:    os.Getenv("AWS_SESSION_TOKEN"),
	}
	if given.HasKeys() {
		return given, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cahttp.Timeout)
	defer cancel()
	return ec2rolecreds.New().Retrieve(ctx)
}
