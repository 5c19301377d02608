package zoo

import (
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/usherlb/usher/zoo/internal/driver"
)

// maxIdentityBytes bounds credentials and identities, which go into every handshake or ACL.
const maxIdentityBytes = 1024

// Digest is a user and password for ZooKeeper's digest scheme. The zero value means no
// credentials. Printing or encoding it never reveals the password.
type Digest struct {
	user string
	// credentials is a function because fmt and encoders cannot inspect one.
	credentials func() string
}

// NewDigest returns the credentials of user. Its errors quote neither argument.
func NewDigest(user, password string) (Digest, error) {
	credentials := user + ":" + password
	switch {
	case user == "" || password == "":
		return Digest{}, errors.New("digest credentials need a user and a password, as user:password")
	case len(credentials) > maxIdentityBytes:
		return Digest{}, fmt.Errorf("digest credentials are longer than %d bytes", maxIdentityBytes)
	case !isSingleLine(credentials):
		return Digest{}, errors.New("digest credentials must be one line of UTF-8 text")
	case strings.Contains(user, ":") || strings.ContainsFunc(user, unicode.IsSpace):
		return Digest{}, errors.New("a digest user may hold no colon or space")
	}
	return Digest{user, func() string { return credentials }}, nil
}

// IsZero reports whether d holds no credentials.
func (d Digest) IsZero() bool { return d.credentials == nil }

// Identity returns the ACL identity of d, which must not be zero.
func (d Digest) Identity() Identity {
	hash := sha1.Sum([]byte(d.credentials())) // ZooKeeper specifies SHA-1.
	return Identity{"digest", d.user + ":" + base64.StdEncoding.EncodeToString(hash[:])}
}

// authenticate sends d on a connection that has just completed its handshake.
func (d Digest) authenticate(conn io.ReadWriter) error {
	if d.IsZero() {
		return nil
	}
	code, err := driver.Authenticate(conn, d.credentials())
	if err != nil {
		return fmt.Errorf("authenticate as digest user %q: %w", d.user, err)
	}
	if code != 0 {
		return fmt.Errorf("the server refused digest user %q (%v)", d.user, errorCode(code))
	}
	return nil
}

// Identity is a principal in an ACL.
type Identity struct{ scheme, id string }

// ParseIdentity parses "digest:USER:HASH", as Identity.Text returns it, or "x509:SUBJECT", such as
// "x509:CN=ops,O=Shop". Its errors do not quote text, which may contain a password by mistake.
func ParseIdentity(text string) (Identity, error) {
	scheme, id, _ := strings.Cut(text, ":")
	scheme, id = strings.ToLower(strings.TrimSpace(scheme)), strings.TrimSpace(id)
	switch {
	case len(id) > maxIdentityBytes || !isSingleLine(id):
		return Identity{}, fmt.Errorf("an identity must be one line of at most %d bytes", maxIdentityBytes)
	case scheme == "digest":
		user, encoded, _ := strings.Cut(id, ":")
		if hash, err := base64.StdEncoding.DecodeString(encoded); user == "" || err != nil || len(hash) < sha1.Size {
			return Identity{}, errors.New("a digest identity is digest:USER:HASH, with the hash in base64 and not the password")
		}
	case scheme != "x509" || !strings.Contains(id, "="):
		return Identity{}, errors.New("an identity is digest:USER:HASH or x509:SUBJECT, such as x509:CN=ops")
	}
	return Identity{scheme, id}, nil
}

// Text returns the identity in the format of ParseIdentity. A digest's hash allows offline
// guessing of the password, so keep it out of logs.
func (i Identity) Text() string { return i.scheme + ":" + i.id }

// String is Text without a digest's hash.
func (i Identity) String() string {
	if user, _, _ := strings.Cut(i.id, ":"); i.scheme == "digest" {
		return "digest:" + user
	}
	return i.Text()
}

func isSingleLine(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
