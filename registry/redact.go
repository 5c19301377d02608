package registry

import (
	"maps"
	"regexp"
)

const redacted = "[redacted]"

// secretWords matches the name of a secret. Most words match anywhere in a name; the short
// ones must end a word, so that "keyspace" and "author" do not match.
const secretWords = `(?i:token|secret|passw|passphrase|credential|authorization|bearer|cookie|signature)|` +
	`(?i:keys?|auth|pass|pwd|jwt|dsn)(?:[^a-zA-Z]|$)|(?:[kK]eys?|[aA]uth)[A-Z]`

var (
	secretName = regexp.MustCompile(secretWords)
	// secretValue finds a URL with a password, a secret parameter, an Authorization value, a JWT or a private key.
	secretValue = regexp.MustCompile(`://[^/\s]*:[^/\s]*@|(?i:token|secret|password|passwd|pwd|key|signature)"?\s*(?:=|":)|` +
		`^\s*(?i:bearer|basic) \S{8}|\beyJ[\w-]+\.[\w-]+\.|PRIVATE KEY-----`)
)

// RedactMetadata returns a copy of metadata that is safe to display: a value becomes "[redacted]" if its name
// suggests a token, password, secret or key, or if the value looks like a secret, such as a URL with a password.
func RedactMetadata(metadata map[string]string) map[string]string {
	result := maps.Clone(metadata)
	for name, value := range result {
		if secretName.MatchString(name) || secretValue.MatchString(value) {
			result[name] = redacted
		}
	}
	return result
}
