package zoo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
)

const (
	maxOperators = 64
	// aclEntryOverhead is the encoded size of an ACL entry's permissions and two length fields.
	aclEntryOverhead = 12
)

// aclProvider selects the ACLs of new nodes, and annotates access errors. ZooKeeper checks a
// create or a delete against the parent's ACL; ACLs are not inherited.
type aclProvider struct {
	creator         []zk.ACL // empty without credentials
	operators       []zk.ACL
	chroot          string
	sharedParents   []string // full paths
	maxACLBytes     int      // the maximum bytes that creator and operators add to a request
	credentialsHint string   // describes the credentials in errors
}

func newACLProvider(cfg Config, chroot string) (aclProvider, error) {
	a := aclProvider{chroot: chroot, credentialsHint: "this client has no credentials"}
	hasCertificate := cfg.TLS != nil && (len(cfg.TLS.Certificates) > 0 || cfg.TLS.GetClientCertificate != nil)
	if hasCertificate || !cfg.Digest.IsZero() {
		// The server substitutes the identities that the client has authenticated as.
		a.creator, a.credentialsHint = zk.AuthACL(zk.PermAll), "this client is identified by its certificate's subject"
	}
	if !cfg.Digest.IsZero() {
		a.credentialsHint = fmt.Sprintf("this client is digest user %q; ZooKeeper accepts any password at login, so check that too", cfg.Digest.user)
		if hasCertificate {
			// The server would add the certificate's subject, which other teams may share.
			a.creator = []zk.ACL{newFullAccessACL(cfg.Digest.Identity())}
		}
	}
	switch {
	case len(cfg.Operators) > 0 && a.creator == nil:
		return aclProvider{}, errors.New("operators need credentials: without a digest or a client certificate, new nodes have the open ACL")
	case len(cfg.Operators) > maxOperators:
		return aclProvider{}, fmt.Errorf("%d operators are more than the limit of %d", len(cfg.Operators), maxOperators)
	case slices.Contains(cfg.Operators, Identity{}):
		return aclProvider{}, errors.New("an operator's identity is empty")
	}
	for _, operator := range cfg.Operators {
		a.operators = append(a.operators, newFullAccessACL(operator))
	}
	for _, entry := range slices.Concat(a.creator, a.operators) {
		a.maxACLBytes += aclEntryOverhead + len(entry.Scheme) + len(entry.ID)
	}
	for _, path := range cfg.SharedParents {
		if err := checkPath(path); err != nil {
			return aclProvider{}, fmt.Errorf("shared parent %q: %w", path, err)
		}
		a.sharedParents = append(a.sharedParents, strings.TrimSuffix(chroot+path, "/"))
	}
	return a, nil
}

func newFullAccessACL(i Identity) zk.ACL {
	return zk.ACL{Perms: zk.PermAll, Scheme: i.scheme, ID: i.id}
}

// publicKey marks a context whose new nodes belong to a tree that other frameworks share.
type publicKey struct{}

// getACL returns the ACL of a new node.
func (a aclProvider) getACL(fullPath string, mode Mode, isPublic bool) []zk.ACL {
	switch {
	case a.creator == nil:
		return zk.WorldACL(zk.PermAll)
	case slices.Contains(a.sharedParents, fullPath):
		// The client that creates it first must not be able to delete other clients' nodes.
		return slices.Concat(zk.WorldACL(zk.PermRead|zk.PermCreate), a.operators)
	case isWithin(a.chroot, fullPath), slices.ContainsFunc(a.sharedParents, func(shared string) bool { return isWithin(shared, fullPath) }):
		return slices.Concat(zk.WorldACL(zk.PermRead|zk.PermCreate), a.creator, a.operators)
	case isPublic && !mode.isEphemeral():
		// Other clients of the tree must be able to add, change and remove their entries.
		return zk.WorldACL(zk.PermAll)
	case isPublic, slices.ContainsFunc(a.sharedParents, func(shared string) bool { return isWithin(fullPath, shared) }):
		return slices.Concat(zk.WorldACL(zk.PermRead), a.creator, a.operators)
	default:
		return slices.Concat(a.creator, a.operators)
	}
}

// isWithin reports whether path is root or lies below it.
func isWithin(path, root string) bool {
	rest, found := strings.CutPrefix(path, root)
	return found && (rest == "" || rest[0] == '/')
}

// annotateError adds the likely cause to an ACL error, because the server sends only a code.
func (a aclProvider) annotateError(err error) error {
	switch {
	case errors.Is(err, ErrNoAuth):
		return fmt.Errorf("%w (NoAuth: %s)", err, a.credentialsHint)
	case errors.Is(err, zk.ErrInvalidACL):
		return fmt.Errorf("the server refused the new node's ACL: it did not request the client's certificate, or cannot read an operator's identity: %w", err)
	default:
		return err
	}
}
