package embedded

import (
	"crypto/sha1"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	permRead int32 = 1 << iota
	permWrite
	permCreate
	permDelete
	permAdmin
	permAll = permRead | permWrite | permCreate | permDelete | permAdmin
)

// Limits on credentials, which also bound how far an "auth" entry can expand.
const (
	maxIdentities      = 64
	maxCredentialBytes = 1024
	maxACLEntries      = 256
)

type aclEntry struct {
	perms      int32
	scheme, id string
}

var openACL = []aclEntry{{permAll, "world", "anyone"}}

func decodeACL(d *wire.Decoder) []aclEntry {
	return wire.Vector(d, func(d *wire.Decoder) aclEntry {
		return aclEntry{perms: d.Int32(), scheme: d.Text(), id: d.Text()}
	})
}

func appendACL(r wire.Record, acl []aclEntry) wire.Record {
	r = r.Int32(int32(len(acl)))
	for _, e := range acl {
		r = r.Int32(e.perms).Text(e.scheme).Text(e.id)
	}
	return r
}

// identities are the digest ids, "user:hash", that a connection has presented.
type identities []string

// add records "user:password" credentials. A wrong password is not an error in ZooKeeper: it
// yields an identity that matches no ACL.
func (ids *identities) add(scheme string, credentials []byte) code {
	if scheme != "digest" || len(credentials) > maxCredentialBytes {
		return codeAuthFailed
	}
	user, _, _ := strings.Cut(string(credentials), ":")
	hash := sha1.Sum(credentials)
	id := user + ":" + base64.StdEncoding.EncodeToString(hash[:])
	if slices.Contains(*ids, id) {
		return codeOK
	}
	if len(*ids) == maxIdentities {
		return codeAuthFailed
	}
	*ids = append(*ids, id)
	return codeOK
}

// hasPermission reports whether acl grants any one of perms.
func (ids identities) hasPermission(acl []aclEntry, perms int32) bool {
	return slices.ContainsFunc(acl, func(e aclEntry) bool {
		return e.perms&perms != 0 && (e.scheme == "world" || slices.Contains(ids, e.id))
	})
}

// resolveACL converts a requested ACL to the one to store: "auth" entries expand to the client's
// identities, and duplicates are removed. It reports false for an invalid ACL.
func (ids identities) resolveACL(requested []aclEntry) ([]aclEntry, bool) {
	var acl []aclEntry
	seen := map[aclEntry]bool{}
	add := func(e aclEntry) {
		if !seen[e] {
			seen[e] = true
			acl = append(acl, e)
		}
	}
	for _, e := range requested {
		switch {
		case e.scheme == "world" && e.id == "anyone", e.scheme == "digest" && isValidDigest(e.id):
			add(e)
		case e.scheme == "auth" && len(ids) > 0:
			for _, id := range ids {
				add(aclEntry{e.perms, "digest", id})
			}
		default:
			return nil, false
		}
		if len(acl) > maxACLEntries {
			return nil, false
		}
	}
	return acl, len(acl) > 0
}

func isValidDigest(id string) bool {
	return strings.Count(id, ":") == 1 && !strings.HasSuffix(id, ":")
}

// redactACL returns acl without password hashes, unless ids has the admin permission.
func (ids identities) redactACL(acl []aclEntry) []aclEntry {
	if ids.hasPermission(acl, permAdmin) {
		return acl
	}
	acl = slices.Clone(acl)
	for i, e := range acl {
		if e.scheme == "digest" {
			user, _, _ := strings.Cut(e.id, ":")
			acl[i].id = user + ":x"
		}
	}
	return acl
}
